# frozen_string_literal: true

require "fileutils"

# A gem with compiled files in place of sources: an extension for each Ruby, and one C library.
class PlatformGem
  PLATFORMS = %w[x86_64-linux-gnu aarch64-linux-gnu x86_64-linux-musl aarch64-linux-musl
                 arm64-darwin x86_64-darwin].freeze
  RUBIES = %w[3.1 3.2 3.3 3.4 4.0].freeze
  SOURCES = %r{\A(Cargo\.|build\.rs|src/|metal/|bindings/ruby/ext/)}

  # RubyGems' own name for this machine will not do: x86_64-linux also matches musl, and
  # arm64-darwin-23 matches no other macOS.
  def self.local
    cpu, os = RbConfig::CONFIG.values_at("host_cpu", "host_os")
    return "#{cpu.sub("aarch64", "arm64")}-darwin" if os.include?("darwin")

    os == "linux" ? "#{cpu}-linux-gnu" : "#{cpu}-#{os}"
  end

  def initialize(spec, platform)
    @spec = spec
    @platform = platform
    return if PLATFORMS.include?(platform)

    abort "There is no platform gem for #{platform}; use rake gem:source, or one of " \
          "#{PLATFORMS.join(", ")}"
  end

  # Copies the gem's files into +folder+.
  # @param compiled [String] where `make ruby` put the extension of each Ruby
  # @return [Gem::Specification]
  def stage(compiled, folder)
    rubies = rubies_in(compiled)
    @spec.files.grep_v(SOURCES).each { copy(_1, "#{folder}/#{_1}") }
    copy_compiled(rubies, "#{compiled}/tannin", "#{folder}/bindings/ruby/lib/tannin")
    specification(rubies, Dir.glob("**/*", base: folder).select { File.file?("#{folder}/#{_1}") })
  end

  private

  def darwin? = @platform.end_with?("darwin")

  def extension = darwin? ? "tannin.bundle" : "tannin.so"

  def library = darwin? ? "libtannin.dylib" : "libtannin.so"

  def copy(from, to)
    FileUtils.mkdir_p(File.dirname(to))
    FileUtils.cp(from, to)
  end

  def copy_compiled(rubies, from, to)
    rubies.each { copy("#{from}/#{_1}/#{extension}", "#{to}/#{_1}/#{extension}") }
    copy("#{from}/#{rubies.first}/#{library}", "#{to}/#{library}")
    File.symlink(library, "#{to}/#{library}.0") unless darwin?
  end

  # A gem states one range of Rubies, so there may be no gap.
  def rubies_in(compiled)
    found = RUBIES.select { File.file?("#{compiled}/tannin/#{_1}/#{extension}") }
    abort "#{compiled} has no tannin/RUBY/#{extension}; run make ruby first" if found.empty?
    lacking = RUBIES[RUBIES.index(found.first)..RUBIES.index(found.last)] - found
    lacking.empty? ? found : abort("#{compiled} lacks Ruby #{lacking.join(", ")}; build it too")
  end

  def specification(rubies, files)
    @spec.dup.tap do |spec|
      # From a String, RubyGems before 3.3.22 would drop the "gnu".
      spec.platform = Gem::Platform.new(@platform.split("-").values_at(0, 1, 2))
      # Those also take any Linux gem for their own. Debian 12 has one, so only musl's turn it away.
      spec.required_rubygems_version = ">= 3.3.22" if @platform.end_with?("musl")
      spec.required_ruby_version = [">= #{rubies.first}", "< #{rubies.last.succ}.dev"]
      spec.extensions = []
      spec.requirements = []
      spec.files = files
    end
  end
end
