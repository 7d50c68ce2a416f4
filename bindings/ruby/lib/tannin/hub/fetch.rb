# frozen_string_literal: true

require_relative "client"
require_relative "download"
require_relative "remote"
require_relative "store"

module Tannin
  module Hub
    # Brings what a manifest needs, and the cache lacks, from one commit.
    class Fetch
      def self.open(manifest, cache, refresh:)
        client = Client.new
        yield new(manifest, cache, client, refresh)
      ensure
        client&.close
      end

      def initialize(manifest, cache, client, refresh)
        @manifest = manifest
        @cache = cache
        @refresh = refresh
        @remote = Remote.new(manifest.model, client)
        @store = Store.new(cache)
        @entries = {}
      end

      # The commit to fetch from. One that is partly cached is completed, if the hub still has it.
      def locate(revision, cached, retries:)
        commit = surviving(cached, retries) if cached && cached != revision
        commit ||= anchored(revision, retries)
        commit || raise(FileError, @remote.absent(@manifest.no_anchor))
      end

      # The links come last, so that a download which stops leaves no snapshot that looks loadable.
      def call(commit)
        paths = {}
        @manifest.gather { |name| paths.fetch(name) { paths[name] = obtain(commit, name) } }
        paths.each do |name, path|
          next if path == @cache.snapshot(commit, name)

          path ? @store.link(commit, name, path) : @store.mark_absent(commit, name)
        end
      end

      def record(revision, commit)
        @store.write_ref(revision, commit) unless @cache.commit(revision) == commit
      end

      private

      def surviving(commit, retries)
        anchored(commit, retries)
      rescue Remote::NoRevision
        nil
      end

      # A mirror may answer a bare 404 for an unknown commit too. Once one file has been found
      # there, a 404 can only mean that a file is absent.
      def anchored(revision, retries)
        entry = @manifest.anchors.lazy.filter_map { @remote.stat(revision, _1, retries:) }.first
        return unless entry

        @entries[entry.name] = entry
        entry.commit
      end

      def obtain(commit, name)
        cached = @cache.find(commit, name)
        return cached if cached || (!@refresh && @cache.absent?(commit, name))

        entry = @entries[name] || @remote.stat(commit, name)
        entry && @store.blob(entry) { |file| Download.new(@remote, entry, file).call }
      end
    end
  end
end
