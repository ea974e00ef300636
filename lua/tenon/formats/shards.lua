-- A model in several safetensors files, with a JSON index that says which holds each tensor.
local Input = require("tenon.formats.input")
local core = require("tenon.core")
local detection = require("tenon.formats.detection")
local files = require("tenon.util.files")
local json = require("tenon.util.json")
local layout = require("tenon.formats.layout")
local safetensors = require("tenon.formats.safetensors")

local shards =
  { name = "an index of safetensors shards", save_options = { metadata = "table", shard_bytes = "number" } }

local MAX_INDEX_BYTES, DEFAULT_SHARD_BYTES = 100000000, 5e9
local MOST_DRAFTS = 64 -- Each holds a file open.

--- Gives the names of the tensors in each file.
---@param input tenon.Input
---@return table<string, string[]>
local function read_index(input)
  local fail = input.fail
  if input.size > MAX_INDEX_BYTES then fail("it is JSON, but too large to be an index of shards") end
  local index, problem = json.decode(input:text_at(0, input.size, "the index"))
  if getmetatable(index) ~= json.OBJECT then fail("it is not valid JSON: %s", problem) end
  if getmetatable(index.weight_map) ~= json.OBJECT then
    fail("it is JSON, but not an index of shards: it has no weight_map")
  end
  local contents = {}
  for name, file in pairs(index.weight_map) do
    if type(name) ~= "string" or type(file) ~= "string" then fail("its weight_map does not map names to files") end
    if file:find("[/\\\0]") or file:find("^%.?%.?$") then
      fail("the shard '%s' is not the name of a file in the index's folder", file)
    end
    contents[file] = contents[file] or {}
    table.insert(contents[file], name)
  end
  return contents
end

---@param input tenon.Input
---@return table<string, tenon.Tensor>
---@return table<string, string> metadata That of all the shards.
function shards.read(input)
  local contents, order = read_index(input), {}
  for file in pairs(contents) do
    order[#order + 1] = file
  end
  table.sort(order)
  local folder, tensors, metadata = files.split(input.path), {}, {}
  for _, file in ipairs(order) do
    local function fail(format, ...) input.fail("in the shard %s: %s", file, format:format(...)) end
    local shard <close> = Input.open(folder .. file, fail, input.options)
    if detection.of_content(shard) ~= "safetensors" then fail("it is not %s", safetensors.name) end
    local held, notes = safetensors.read(shard)
    for _, name in ipairs(contents[file]) do
      tensors[name] = held[name] or fail("it lacks '%s', which the index puts there", name)
    end
    for key, value in pairs(notes) do
      metadata[key] = metadata[key] or value
    end
  end
  return tensors, metadata
end

--- Fills shards in the order of the names. A tensor that is larger than a shard has one to itself.
---@param tensors table<string, tenon.Tensor>
---@param names string[]
---@param shard_bytes number
---@return table<string, tenon.Tensor>[] groups
---@return integer total_bytes
local function divide(tensors, names, shard_bytes)
  local groups, filled, total = { {} }, 0, 0
  for _, name in ipairs(names) do
    local bytes = layout.bytes(tensors[name].dtype, tensors[name].shape)
    if filled > 0 and filled + bytes > shard_bytes then
      groups[#groups + 1], filled = {}, 0
    end
    groups[#groups][name], filled, total = tensors[name], filled + bytes, total + bytes
  end
  return groups, total
end

--- The customary names if they are all free, and else ones with a version in them.
---@param folder string
---@param stem string
---@param count integer
---@return string[]
local function free_names(folder, stem, count)
  local names, version = {}, 1
  while #names < count do
    local name = ("%s%s-%05d-of-%05d.safetensors"):format(
      stem,
      version > 1 and ".v" .. version or "",
      #names + 1,
      count
    )
    names[#names + 1] = name
    if core.inspect_path(folder .. name) then
      names, version = {}, version + 1
    end
  end
  return names
end

--- The shards that the index at `path` names, if they are named after it. Any others may belong to another model too.
---@param path string
---@param stem string
---@param fail tenon.Fail
---@return table<string, true>
local function own_shards(path, stem, fail)
  local names = {}
  local is_index, contents = pcall(function()
    local input <close> = Input.open(path, fail)
    return read_index(input)
  end)
  for file in pairs(is_index and contents or {}) do
    local rest = file:sub(1, #stem) == stem and file:sub(#stem + 1):gsub("^%.v%d+", "") or ""
    if rest:find("^%-%d+%-of%-%d+%.safetensors$") then names[file] = true end
  end
  return names
end

--- Closes drafts and removes files, however a save ends.
---@param leftovers { drafts: tenon.Draft[], paths: string[] }
local clean_up = core.uninterruptible(function(leftovers)
  for _, draft in ipairs(leftovers.drafts) do
    draft:close()
  end
  for _, path in ipairs(leftovers.paths) do
    os.remove(path)
  end
end)

--- Shards get their names as late as they can, so that a kill leaves none of an unfinished save.
---@param paths string[]
---@param writers tenon.Write[]
---@param drafts tenon.Draft[] Takes them as they are opened.
local function write_shards(paths, writers, drafts)
  for first = 1, #paths, MOST_DRAFTS do
    local last = math.min(first + MOST_DRAFTS - 1, #paths)
    for i = first, last do
      drafts[i] = files.draft(paths[i])
      drafts[i]:fill(writers[i])
    end
    for i = first, last do
      drafts[i]:publish()
      drafts[i]:close()
    end
  end
  drafts[1]:sync_folder()
end

--- No shard of the old model is touched until the new index has replaced the old one, so one of the two is always whole.
---@param path string
---@param nested any
---@param options { metadata: table?, shard_bytes: number? }
---@param fail tenon.Fail
function shards.save(path, nested, options, fail)
  local folder, index_name = files.split(path)
  local stem = index_name:match("^(.+)%.safetensors%.index%.json$")
  if not stem or stem:find("\\", 1, true) then fail("an index of shards must be named NAME.safetensors.index.json") end
  local shard_bytes = options.shard_bytes or DEFAULT_SHARD_BYTES
  if shard_bytes < 1 or shard_bytes ~= shard_bytes then fail("shard_bytes must be at least 1, not %s", shard_bytes) end
  local names, tensors = layout.names(nested, safetensors.name, fail)
  if #names == 0 then fail("there are no tensors to put in shards") end
  local groups, total_bytes = divide(tensors, names, shard_bytes)

  local shard_names, weight_map = free_names(folder, stem, #groups), setmetatable({}, json.OBJECT)
  local paths, writers, old_names = {}, {}, own_shards(path, stem, fail)
  for i, group in ipairs(groups) do
    paths[i], writers[i] = folder .. shard_names[i], safetensors.writer(group, options, fail)
    old_names[shard_names[i]] = nil -- The old index may name a shard that was missing, and whose name is taken now.
    for name in pairs(group) do
      weight_map[name] = shard_names[i]
    end
  end
  local index = ('{"metadata":{"total_size":%d},"weight_map":%s}\n'):format(total_bytes, json.encode(weight_map, names))

  local index_draft <close> = files.draft(path)
  local leftovers <close> = setmetatable({ drafts = {}, paths = paths }, { __close = clean_up })
  write_shards(paths, writers, leftovers.drafts)
  index_draft:fill(function(file) return file:write(index) end)
  -- A stop between the first two steps would remove the shards of the index that is then in place.
  core.uninterruptible(function()
    index_draft:publish()
    leftovers.paths = {}
    index_draft:sync_folder()
    for name in pairs(old_names) do
      table.insert(leftovers.paths, folder .. name)
    end
  end)()
end

return shards
