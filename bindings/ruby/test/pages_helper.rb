# frozen_string_literal: true

# The documentation's pages, and the examples in them.
module Pages
  ROOT = File.expand_path("../../..", __dir__)
  PAGES = Dir["*.md", "docs/*.md", base: ROOT].freeze

  # The Ruby of a Markdown file, as a script that fails unless its `# =>` comments are true.
  def checked_examples(path, except: nil)
    source = code_blocks(path, "ruby").grep_v(except).join
    source.gsub(/^(\s*)(.+?) +# => (.+)$/, '\1abort %q(\2) unless (\2) == \3')
          .tap { refute_equal source, _1 }
  end

  def read_page(path) = File.read(File.join(ROOT, path), encoding: "UTF-8")

  def pages_with(language) = PAGES.select { code_blocks(_1, language).any? }

  # The blocks of one language in a Markdown file.
  def code_blocks(path, language) = read_page(path).scan(/^```#{language}\n(.*?)^```/m).flatten
end
