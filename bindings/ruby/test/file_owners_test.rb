# frozen_string_literal: true

require_relative "test_helper"

# Who may save over a file, and who owns it afterwards. The users and groups are only numbers.
class FileOwnersTest < TanninTest
  SERVICE = 61_001
  OTHER = 61_002
  GROUP = 61_003
  SAVE = <<~RUBY
    user, *groups = ARGV.map(&:to_i)
    Process.groups = groups
    Process::GID.change_privilege(user)
    Process::UID.change_privilege(user)
    begin
      Tannin.save("w.npy", Tannin.ones(1))
    rescue Tannin::FileError => e
      print e.message
    end
  RUBY

  def setup
    @folder = Dir.mktmpdir
    skip "only root can act as other users" unless Process.euid.zero?
    File.chmod(0o777, @folder)
    File.write(@path = "#{@folder}/w.npy", "old")
    File.chown(SERVICE, GROUP, @path)
  end

  def teardown = FileUtils.rm_rf(@folder)

  # Gives the error's message, or nothing.
  def save_as(*ids) = assert_ruby("-C", @folder, "-rtannin", "-e", SAVE, *ids.map(&:to_s))

  def access = File.stat(@path).then { [_1.uid, _1.gid, _1.mode & 0o7777] }

  def test_a_save_by_root_or_by_the_owner_keeps_the_owner_and_the_group
    [[0], [SERVICE, GROUP]].each do |ids|
      File.write(@path, "old")
      File.chmod(0o640, @path)
      assert_empty save_as(*ids)
      assert_equal [[SERVICE, GROUP, 0o640], [1]], [access, Tannin.load(@path)["w"].to_a]
    end
  end

  def test_a_save_that_is_not_allowed_or_would_change_the_owner_is_refused
    { [0o644, OTHER] => "cannot be written", [0o664, OTHER, GROUP] => "belongs to user #{SERVICE}",
      [0o640, SERVICE] => "group #{GROUP}" }.each do |(mode, *ids), phrase|
      File.chmod(mode, @path)
      assert_includes save_as(*ids), phrase
      assert_equal [[SERVICE, GROUP, mode], "old"], [access, File.read(@path)]
      assert_equal ["w.npy"], Dir.children(@folder)
    end
  end

  def acl(program, *arguments)
    output, status = Open3.capture2e(program, *arguments, @path)
    status.success? ? output : skip("this file system has no access control lists")
  rescue Errno::ENOENT
    skip "#{program} is not installed"
  end

  def test_a_save_keeps_an_access_control_list
    acl("setfacl", "-m", "u:#{OTHER}:rw,g::-")
    before = acl("getfacl", "-pn")
    assert_empty save_as(0)
    assert_equal before, acl("getfacl", "-pn")
  end
end
