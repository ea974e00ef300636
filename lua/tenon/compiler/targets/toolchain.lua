-- Compiles C with the system's compiler. What that makes is kept in a folder that only the user can write to. A file gets
-- its final name by a rename, so processes may share the folder.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local files = require("tenon.util.files")

local toolchain = {}

local FLAGS = "-std=gnu11 -D_GNU_SOURCE -O3 -falign-loops=64 -shared -fPIC -w -fopenmp-simd"
  .. " -ffp-contract=off -fno-math-errno -fno-trapping-math -fwrapv -fno-strict-aliasing"

---@param name string
---@return string?
local function setting(name)
  local value = os.getenv(name)
  return value ~= "" and value or nil
end

--- Makes the folder if need be. It raises in a sandbox.
---@return string
function toolchain.cache_folder()
  local folder = setting("TENON_CACHE_DIR")
  if not folder then
    local home = setting("XDG_CACHE_HOME") or setting("HOME") and setting("HOME") .. "/.cache"
    errors.check(home, "the native backend needs a cache folder: set TENON_CACHE_DIR or HOME")
    core.private_folder(home)
    folder = home .. "/tenon"
  end
  local is_private, problem = core.private_folder(folder)
  errors.check(is_private ~= nil, "the native backend cannot make its cache folder: %s", problem)
  errors.check(
    is_private,
    "the native backend runs code from %s, so it must be a folder that only you can write to",
    folder
  )
  return folder
end

--- Two 64-bit multiplicative hashes. The folder is private, so it only has to tell honest sources apart.
---@param text string
---@return string
local function digest(text)
  local first, second = #text, ~#text
  text = text .. ("\0"):rep(-#text % 8)
  for at = 1, #text, 8 do
    local word = string.unpack("<i8", text, at)
    first, second = (first ~ word) * 0x9E3779B97F4A7C15, (second + word) * 0xC2B2AE3D27D4EB4F
    first, second = first ~ first >> 29, second ~ second >> 31
  end
  return ("%016x%016x"):format(first, second)
end

---@param command string[]
---@param source string
---@param path string
local function compile(command, source, path)
  local stem = files.temporary_name(path)
  local source_path, output_path, log_path = stem .. ".c", stem .. ".so", stem .. ".log"
  files.replace(source_path, function(file) return file:write(source) end)
  local words =
    table.move({ source_path, "-o", output_path, "-lm" }, 1, 4, #command + 1, table.move(command, 1, #command, 1, {}))
  local status, problem = core.run_program(log_path, table.unpack(words))
  local log <close> = io.open(log_path)
  local is_made = status == 0 and os.rename(output_path, path)
  for _, leftover in ipairs({ source_path, output_path, log_path }) do
    os.remove(leftover)
  end
  if not status then
    errors.raise(
      "the native backend needs a C compiler (%s); install one, name it in TENON_CC, or use the cpu backend",
      problem
    )
  end
  errors.check(
    is_made,
    "the native backend's C compiler, %s, failed: %s",
    command[1],
    log and log:read(2000) or "it said nothing"
  )
end

--- Calls `load` with the path of a shared library that is compiled from `source`, unless the folder has one already.
---@param source string
---@param load fun(path: string): boolean?, string? Gives whether it could load the file, and if not, why.
function toolchain.load(source, load)
  local command = { setting("TENON_CC") or "cc" }
  for flag in (FLAGS .. " " .. core.isa_flags):gmatch("%S+") do
    command[#command + 1] = flag
  end
  local path = ("%s/%s.so"):format(toolchain.cache_folder(), digest(table.concat(command, " ") .. source))
  if load(path) then return end
  compile(command, source, path)
  local is_loaded, problem = load(path)
  errors.check(is_loaded, "the native backend cannot load what it compiled: %s", problem)
end

return toolchain
