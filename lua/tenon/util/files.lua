-- Replaces files so that the old one or the new one is always whole, and reports what goes wrong with a file.
local core = require("tenon.core")
local errors = require("tenon.util.errors")

---@alias tenon.Fail fun(format: string, ...): any Raises an error about the file.
---@alias tenon.Write fun(file: file*, check: fun(result: any, problem: string?): any) `check` raises for a nil result.

local files = {}

local LONGEST_STEM = 180 -- leaves room for a temporary name's ending within a file system's 255 bytes
local LONGEST_CAUSE = 800

-- The ranges of characters that steer a terminal, end a line or reverse the direction of text.
local STEERING = { { 0, 0x1F }, { 0x7F, 0x9F }, { 0x200E, 0x200F }, { 0x2028, 0x202E }, { 0x2066, 0x2069 } }

local counter = { names = 0 }

---@param path string
---@return string folder Empty, or ending in a slash.
---@return string name
function files.split(path)
  local folder = path:match("^.*/") or ""
  return folder, path:sub(#folder + 1)
end

--- A name beside `path` that no other process or state uses.
---@param path string
---@return string
function files.temporary_name(path)
  counter.names = counter.names + 1
  local folder, name = files.split(path)
  local owner = ("%d-%s"):format(core.process_id(), ("%p"):format(counter):sub(3))
  return ("%s%s.%s-%d.tmp"):format(folder, name:sub(1, LONGEST_STEM), owner, counter.names)
end

---@param character string
---@return string?
local function escape_unless_printable(character)
  local code = utf8.len(character) == 1 and utf8.codepoint(character)
  local is_printable = code ~= false
  for _, range in ipairs(STEERING) do
    is_printable = is_printable and (code < range[1] or code > range[2])
  end
  if is_printable then return nil end
  return (character:gsub(".", function(byte) return ("\\x%02X"):format(byte:byte()) end))
end

--- Makes text that may come from a file safe to print: one line of UTF-8, of a length that can be read.
---@param text string
---@return string
function files.printable(text)
  if #text > LONGEST_CAUSE then text = text:sub(1, LONGEST_CAUSE // 2) .. "..." .. text:sub(-LONGEST_CAUSE // 2) end
  return (text:gsub("[\0-\31\127]", escape_unless_printable):gsub("[\128-\255][\128-\191]*", escape_unless_printable))
end

--- Checks that `path` is one, and gives the function that raises "cannot VERB PATH: ...".
---@param path any
---@param verb string
---@return tenon.Fail
function files.failure_for(path, verb)
  if type(path) ~= "string" or path == "" or path:find("\0", 1, true) then
    errors.raise("%s needs a file's path, not %s", verb, core.describe(path))
  end
  return function(format, ...)
    errors.raise("cannot %s %s: %s", verb, files.printable(path), files.printable(format:format(...)))
  end
end

---@param succeeded boolean
---@param ... any
---@return any ...
local function results_or_raise(succeeded, ...)
  if not succeeded then error((...), 0) end
  return ...
end

--- Calls `f`, and closes its `<close>` variables if it fails. A coroutine that ends in an error would not close them.
---@param f function
---@param ... any
---@return any ...
function files.closing(f, ...) return results_or_raise(pcall(f, ...)) end

--- The file that saving replaces. A rename would replace a broken link or a read-only file too, so those are refused.
---@param path string
---@param fail tenon.Fail
---@return string
function files.target_of(path, fail)
  local kind, resolved, is_writable = core.inspect_path(path)
  if not kind then return path end
  if kind ~= "file" then fail("it is a %s, not a regular file", kind) end
  if not is_writable then fail("the file is read-only") end
  return resolved
end

--- The next contents of a file. Closing a draft that has not been published leaves nothing behind.
---@class tenon.Draft
---@field package file file*
---@field package target string
---@field package folder string
---@field package check fun(result: any, problem: string?): any
local Draft = {}
Draft.__index = Draft

---@param path string
---@return tenon.Draft
function files.draft(path)
  local fail = files.failure_for(path, "save")
  local target = files.target_of(path, fail)
  local draft = setmetatable({ target = target, folder = files.split(target) .. "." }, Draft)
  function draft.check(result, problem) return result or fail("%s", problem) end
  draft.file = draft.check(core.open_draft(draft.folder, files.temporary_name(target), target))
  return draft
end

--- Writes the contents, and gets them onto the disk.
---@param write tenon.Write It may also give nil and the reason for a failure.
function Draft:fill(write)
  local _, problem = write(self.file, self.check)
  self.check(not problem, problem)
  self.check(core.sync_draft(self.file))
end

--- Puts the draft in the file's place. That outlasts a power cut only after `sync_folder`.
function Draft:publish() self.check(core.publish_draft(self.file, self.target)) end

function Draft:sync_folder() self.check(core.sync_folder(self.folder)) end

function Draft:close()
  if io.type(self.file) == "file" then self.file:close() end
end

Draft.__close = Draft.close

--- Writes a file so that a failure, a kill or a power cut leaves the old one whole.
---@param path string
---@param write tenon.Write
function files.replace(path, write)
  files.closing(function()
    local draft <close> = files.draft(path)
    draft:fill(write)
    draft:publish()
    draft:sync_folder()
  end)
end

return files
