# frozen_string_literal: true

module Tannin
  module Hub
    # Reads one model's folder in the cache, which huggingface_hub lays out like this:
    #
    #   refs/REVISION           the commit that a branch or tag pointed to
    #   blobs/ETAG              a file's bytes
    #   snapshots/COMMIT/FILE   a link to its blob
    #   .no_exist/COMMIT/FILE   an empty file: the commit has no such file
    #   trees/COMMIT.json       all the files of a commit, if Python has listed them
    class Cache
      attr_reader :root, :folder

      def initialize(model)
        @root = Settings.cache
        @folder = File.join(@root, "models--#{model.sub("/", "--")}")
        @trees = {}
      end

      def ref(revision) = File.join(folder, "refs", revision)

      def blob(etag) = File.join(folder, "blobs", etag)

      def lock(etag) = File.join(root, ".locks", File.basename(folder), "#{etag}.lock")

      def snapshot(commit, *name) = File.join(folder, "snapshots", commit, *name)

      def no_exist(commit, name) = File.join(folder, ".no_exist", commit, name)

      # @return [String, nil] the commit of a revision, if that is known
      def commit(revision)
        return revision if Names::COMMIT.match?(revision)

        File.binread(ref(revision), 64).to_s.strip[Names::COMMIT]&.then { Names.utf8(_1) }
      rescue SystemCallError
        nil
      end

      # @return [String, nil] the path of a file, if it is here
      def find(commit, name) = snapshot(commit, name).then { _1 if File.file?(_1) }

      # Whether the commit is known to have no such file.
      def absent?(commit, name)
        File.file?(no_exist(commit, name)) || tree(commit)&.key?(name) == false
      end

      private

      def tree(commit)
        @trees.fetch(commit) { @trees[commit] = read_tree("#{folder}/trees/#{commit}.json") }
      end

      def read_tree(path)
        tree = Manifest.json(path, Hash) if File.file?(path)
        tree["files"] if tree && tree["format_version"] == 1 && tree["files"].is_a?(Hash)
      rescue FormatError, SystemCallError
        nil
      end
    end
    private_constant :Cache
  end
end
