-- Runs StyLua on Lua 5.4 sources. The packaged builds of StyLua parse only Lua 5.1, so each newer operator,
-- attribute and hexadecimal float is swapped for an older stand-in and back. StyLua neither adds nor drops those, so their order restores them.
-- usage: lua5.4 tools/stylua.lua check|write STYLUA SCRATCH_FOLDER FILE...
local action, stylua, scratch = ...
local paths = { select(4, ...) }

local STAND_INS = { ["//"] = "/", ["&"] = "+", ["|"] = "+", ["~"] = "-", ["<<"] = "..", [">>"] = ".." }
local IS_COUNTED = { ["/"] = true, ["+"] = true, ["-"] = true, [".."] = true }

---@param source string
---@param at integer
---@return string
local function token_at(source, at)
  local opening, level = source:match("^(%-?%-?%[(=*)%[)", at)
  if opening and not opening:find("^%-%[") then
    return source:sub(at, (select(2, source:find("]" .. level .. "]", at, true))))
  end
  local quote = source:match("^[\"']", at)
  if quote then
    local stop = at + 1
    while source:sub(stop, stop) ~= quote and stop <= #source do
      stop = stop + (source:sub(stop, stop) == "\\" and 2 or 1)
    end
    return source:sub(at, stop)
  end
  local patterns = {
    "%-%-[^\n]*",
    "0x[%x.]+p%-?%d+",
    "%d[%d.]*[eE][-+]%d+",
    "[%w_]+ <c%a+>",
    "[%w_]+",
    "%.%.%.?",
    "~=",
    "//",
    "<<",
    ">>",
    ".",
  }
  for _, pattern in ipairs(patterns) do
    local token = source:match("^" .. pattern, at)
    if token then return token end
  end
  return ""
end

---@param source string
---@param change fun(token: string): string
---@return string
local function map_tokens(source, change)
  local tokens, at = {}, 1
  while at <= #source do
    local token = token_at(source, at)
    tokens[#tokens + 1], at = change(token), at + #token
  end
  return table.concat(tokens)
end

---@param path string
---@return string
local function read(path)
  local file <close> = assert(io.open(path))
  return file:read("a")
end

---@param path string
---@param text string
local function write(path, text)
  local file <close> = assert(io.open(path, "w"))
  assert(file:write(text))
end

---@param i integer
---@return string
local function scratch_path(i) return ("%s/%d-%s"):format(scratch, i, paths[i]:match("[^/]*$")) end

local operators = {}
for i, path in ipairs(paths) do
  operators[i] = {}
  write(
    scratch_path(i),
    map_tokens(read(path), function(token)
      if STAND_INS[token] or IS_COUNTED[token] then table.insert(operators[i], token) end
      if token:find("^0x.*p") then return (token:gsub("^0", "_"):gsub("%.", "_"):gsub("%-", "m")) end
      return STAND_INS[token] or token:gsub("^([%w_]+) <(c%a+)>$", "%1__%2_")
    end)
  )
end

local is_clean = os.execute(("%s --config-path .stylua.toml %s/*.lua"):format(stylua, scratch))
for i, path in ipairs(paths) do
  local taken = 0
  local formatted = map_tokens(read(scratch_path(i)), function(token)
    if token:find("^_x[%x_]+pm?%d+$") then return (token:gsub("^_", "0"):gsub("_", "."):gsub("m", "-")) end
    taken = taken + (IS_COUNTED[token] and 1 or 0)
    return IS_COUNTED[token] and operators[i][taken] or token:gsub("^([%w_]+)__(c%a%a%a%a)_$", "%1 <%2>")
  end)
  assert(taken == #operators[i], "StyLua changed the operators of " .. path)
  os.remove(scratch_path(i))
  if formatted ~= read(path) and action == "write" then
    write(path, formatted)
  elseif formatted ~= read(path) then
    print(path .. " is not formatted; run `make format`")
    is_clean = false
  end
end
os.exit(is_clean == true)
