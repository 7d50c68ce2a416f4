# frozen_string_literal: true

module Tannin
  module Hub
    # One model on the hub. Only MODEL/resolve/REVISION/FILE is used, which every mirror serves.
    class Remote
      # The hub has the model, but not the revision.
      class NoRevision < FileError; end

      # What the hub says of a file. +bytes+ is nil if it gives no size.
      Entry = Struct.new(:name, :commit, :etag, :bytes)

      def initialize(model, client)
        @model = model
        @client = client
      end

      # @return [Entry, nil] nil if there is no such file
      def stat(revision, name, retries: nil)
        retrying(name, retries) do
          responses = @client.head(path(revision, name)) { describes?(_1) }
          last = responses.last
          next if last.code == "404" && [nil, "EntryNotFound"].include?(last["x-error-code"])

          refuse(last, revision) unless last.code == "200" || last.is_a?(Net::HTTPRedirection)
          entry(name, revision, responses)
        end
      end

      # Yields the response, with its body unread.
      def get(entry, offset)
        headers = offset.zero? ? {} : { "Range" => "bytes=#{offset}-" }
        @client.get(path(entry.commit, entry.name), headers) do |response|
          refuse(response, entry.commit) unless %w[200 206 416].include?(response.code)
          yield response
        end
      end

      def retrying(name, limit = nil, &) = Retry.new(@client, "#{name} of #{@model}", limit).call(&)

      # A mistyped relative path has the form of a model's name.
      def absent(problem)
        return problem unless File.directory?(@model[%r{\A.*/}].to_s)

        "#{problem} (nor is there such a path in #{Dir.pwd.inspect})"
      end

      private

      def path(revision, name)
        "#{@model}/resolve/#{escape(revision).gsub("/", "%2F")}/#{escape(name)}"
      end

      def escape(text) = text.b.gsub(%r{[^\w./~-]}) { format("%%%02X", _1.ord) }

      # The hub describes a large file as it redirects to the CDN, whose own ETag is no checksum.
      def describes?(redirect)
        redirect["x-repo-commit"] && (redirect["x-linked-etag"] || redirect["etag"])
      end

      def entry(name, revision, responses)
        commit = header(responses, "x-repo-commit")
        etag = header(responses, "x-linked-etag") || responses.last["etag"]
        etag = etag.to_s.b.delete_prefix("W/").delete('"')
        check(name, revision, commit.to_s.b, etag)
        Entry.new(name, Names.utf8(commit), Names.utf8(etag), size(responses))
      end

      def header(responses, name) = responses.filter_map { _1[name] }.first

      def size(responses)
        last = responses.last
        plain = last.code == "200" && [nil, "identity"].include?(last["content-encoding"])
        size = header(responses, "x-linked-size") || (last["content-length"] if plain)
        size.to_i if size&.b&.match?(/\A\d+\z/)
      end

      def check(name, revision, commit, etag)
        unless Names::COMMIT.match?(commit) && Names::ETAG.match?(etag)
          raise FileError, "#{@client.host} gave no valid X-Repo-Commit and ETag for #{name} of " \
                           "#{@model}, as a hub would; check HF_ENDPOINT and any proxy"
        end
        return if commit == revision || !Names::COMMIT.match?(revision)

        raise NoRevision, "#{@client.host} gave #{name} of #{@model} from commit #{commit}, not " \
                          "#{revision}; try again, or check HF_ENDPOINT"
      end

      def refuse(response, revision)
        answer = "#{@client.host} answered #{response.code}"
        code = response["x-error-code"]
        if code == "RevisionNotFound"
          raise NoRevision, "#{@model} has no revision #{revision} (#{answer}); give a branch, a " \
                            "tag or a commit that it has"
        end
        raise FileError, "could not fetch #{@model}: #{answer}; #{cure(response.code, code)}"
      end

      # The hub will not say whether a private model exists, so a wrong name looks like one.
      def cure(status, code)
        token = Settings.token ? "check that HF_TOKEN may read it" : "set HF_TOKEN"
        return "it is gated: accept its terms on its page, and #{token}" if code == "GatedRepo"
        return "its owner or the hub has disabled it" if code == "DisabledRepo"
        return "check HF_ENDPOINT and any proxy" unless %w[401 403 404].include?(status)

        absent("check the name, and if the model is private or gated, #{token}")
      end
    end
    private_constant :Remote
  end
end
