# frozen_string_literal: true

require "fileutils"

module Tannin
  module Hub
    # Writes to the cache. Each file gets its name by a rename, so readers need no lock.
    class Store
      def initialize(cache)
        @cache = cache
      end

      # Unless the blob is here, yields what earlier tries left of it, for the block to complete.
      # @return [String] the blob's path
      def blob(entry, &download)
        path = @cache.blob(entry.etag)
        locked(@cache.lock(entry.etag)) do
          whole = File.file?(path) && [nil, File.size(path)].include?(entry.bytes)
          complete(path, download) unless whole
        end
        path
      end

      def link(commit, name, blob)
        target = "#{"../" * (name.count("/") + 2)}blobs/#{File.basename(blob)}"
        replace(@cache.snapshot(commit, name)) do |temporary|
          File.symlink(target, temporary)
        rescue Errno::EPERM, Errno::EOPNOTSUPP, Errno::ENOSYS # The file system has no links.
          FileUtils.cp(blob, temporary)
        end
        FileUtils.rm_f(@cache.no_exist(commit, name))
      end

      def mark_absent(commit, name)
        path = @cache.no_exist(commit, name)
        File.write(with_folder(path), "") unless File.exist?(path)
      end

      def write_ref(revision, commit) = replace(@cache.ref(revision)) { File.write(_1, commit) }

      private

      def with_folder(path) = path.tap { FileUtils.mkdir_p(File.dirname(path)) }

      def complete(path, download)
        partial = with_folder("#{path}.incomplete")
        File.open(partial, "a+b") do |file|
          file.sync = true # What has arrived outlasts a kill.
          download.call(file)
          file.fsync
        end
        File.rename(partial, path)
      ensure
        FileUtils.rm_f(partial) if partial && File.empty?(partial)
      end

      def replace(path)
        temporary = with_folder(@cache.blob("#{Random.urandom(8).unpack1("H*")}.incomplete"))
        yield temporary
        File.rename(temporary, with_folder(path))
      ensure
        FileUtils.rm_f(temporary) if temporary
      end

      # Python takes the same lock. The wait polls, so that other fibers can run.
      def locked(path)
        loop do
          File.open(with_folder(path), File::RDWR | File::CREAT, 0o664) do |file|
            sleep 0.05 until file.flock(File::LOCK_EX | File::LOCK_NB)
            # Some releases of Python's filelock delete the file as they let go of it.
            return yield if File.identical?(file, path)
          ensure
            file.flock(File::LOCK_UN) # Closing would leave it locked by a child forked meanwhile.
          end
        end
      end
    end
    private_constant :Store
  end
end
