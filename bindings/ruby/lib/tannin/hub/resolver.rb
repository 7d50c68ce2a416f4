# frozen_string_literal: true

module Tannin
  module Hub
    # Decides whether the cache can answer, or the hub must be asked.
    class Resolver
      def initialize(manifest, revision)
        @manifest = manifest
        @revision = revision
        @cache = Cache.new(manifest.model)
      end

      def call(refresh:)
        cached = @cache.commit(@revision) unless refresh
        commit = cached && answers?(cached) ? cached : fetch(cached, refresh)
        @cache.snapshot(commit, *@manifest.entry)
      rescue SystemCallError => e
        raise FileError, "could not keep #{@manifest.model} in the cache: #{e.message}; make " \
                         "room in #{@cache.root} and let this user write there, or set HF_HUB_CACHE"
      end

      private

      # Python fetches only what one job needs, so its snapshot may be loadable though the cache
      # cannot tell whether the model has some optional files. The hub is then asked once.
      def answers?(commit)
        @unknown = []
        @manifest.gather do |name|
          path = @cache.find(commit, name)
          @unknown << name unless path || @cache.absent?(commit, name)
          path
        end
        @loadable = true
        @unknown.empty? || Settings.offline? || !File.writable?(@cache.folder)
      rescue Manifest::Incomplete
        raise if @unknown.empty?

        false
      end

      def fetch(cached, refresh)
        raise FileError, offline(refresh) if Settings.offline?

        Fetch.open(@manifest, @cache, refresh:) do |fetch|
          commit = locate(fetch, cached)
          next cached unless commit

          fetch.call(commit)
          fetch.record(@revision, commit) unless commit == cached
          commit
        end
      end

      # @return [String, nil] nil if the cached files have to do
      def locate(fetch, cached)
        fetch.locate(@revision, cached, retries: (1 if @loadable))
      rescue FileError => e
        raise unless @loadable

        warn "Tannin: using the cached files of #{@manifest.model}, without any " \
             "#{@unknown.uniq.join(", ")} that it may have: #{e.message}"
      end

      def offline(refresh)
        name = [@manifest.model, *@manifest.entry].join("/")
        problem = refresh ? "cannot be refreshed" : "is not wholly in the cache #{@cache.root}"
        "#{name} at #{@revision} #{problem}, and HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE forbids " \
          "a download; unset it, or give a folder"
      end
    end
    private_constant :Resolver
  end
end
