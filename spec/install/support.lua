-- Installs Tenon in scratch folders, and builds programs against it as its users do.
local program = require("spec.support.program")

local support = {}

support.make = "make BUILD=" .. program.quote(os.getenv("TENON_BUILD") or "build")

function support.read(path)
  local file <close> = assert(io.open(path))
  return file:read("a")
end

support.version = support.read("src/include/tenon.h"):match('TENON_VERSION "(.-)"')

--- Gives what a command printed. It must succeed. The other arguments are quoted, and take the places of its `%s`.
function support.run(command, ...)
  local words = { ... }
  for i, word in ipairs(words) do
    words[i] = program.quote(word)
  end
  command = command:format(table.unpack(words))
  local output, status = program.shell(command)
  if status ~= 0 then error(("%s\nended with %d:\n%s"):format(command, status, output), 2) end
  return output
end

--- The files and links below a folder, sorted, one to a line.
function support.files_in(path) return support.run("cd %s && find . ! -type d | cut -c3- | LC_ALL=C sort", path) end

--- Gives a `run` that works in `folder`, and finds Tenon under `prefix` alone. It reads the flags of pkg-config through
--- `eval`, as a prefix with spaces needs.
function support.user_of(prefix, folder)
  local settings = table.concat({
    "cd " .. program.quote(folder),
    "unset LD_LIBRARY_PATH LUA_PATH_5_4",
    "export PATH=" .. program.quote(prefix .. "/bin") .. ':"$PATH"',
    "export PKG_CONFIG_PATH=" .. program.quote(prefix .. "/lib/pkgconfig"),
    "export LUA_CPATH_5_4=" .. program.quote(prefix .. "/lib/lua/5.4/?.so"),
  }, " && ")
  return function(command, ...) return support.run(settings:gsub("%%", "%%%%") .. " && " .. command, ...) end
end

--- A command that compiles without warnings. `$(...)` in `words` is expanded first, and its escapes then honoured.
function support.compile(words, compiler) return ('eval "%s -Wall -Werror %s"'):format(compiler or "${CC:-cc}", words) end

return support
