-- Compiles grids for a device, and launches them.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local namespaces = require("tenon.registry.namespaces")
local ir = require("tenon.compiler.ir")
local write_source = require("tenon.compiler.targets.device")

local prims = namespaces.table(namespaces.INTERNAL)

local grids = {}

---@class tenon.CompiledGrid: tenon.DeviceSource
---@field kernel userdata
---@field capacities integer[] For each heap, the elements that a thread has needed so far.
---@field written integer[] The positions of the parameters that it writes.

local GROUP_SIZE, FIRST_CAPACITY = 128, 64

-- A thread that must stop notices only after some work, so the more threads there are the longer stopping takes.
local MOST_STOPPABLE_THREADS = 1 << 18

-- Fewer threads run where their scratch tensors and stacks together would take more than this.
local HEAP_BYTES = 1 << 30

--- By device and source. Grids that differ only in their messages share a kernel.
---@type table<string, userdata>
local kernels = setmetatable({}, { __mode = "v" })

---@type table<tenon.ir.Grid, table<string, tenon.CompiledGrid>>
local compiled_grids = setmetatable({}, { __mode = "k" })

--- The specs set this, to be told of each grid that is compiled.
---@type fun(grid: tenon.ir.Grid)?
grids.on_compile = nil

---@param grid tenon.ir.Grid
---@param device string
---@return tenon.CompiledGrid
function grids.compile(grid, device)
  local compiled = write_source(grid, device:match("^%a+")) --[[@as tenon.CompiledGrid]]
  local key = device .. compiled.text
  if grids.on_compile and not kernels[key] then grids.on_compile(grid) end
  compiled.kernel = kernels[key] or core.compile_device_kernel(device, compiled.text)
  kernels[key], compiled.text, compiled.capacities, compiled.written = compiled.kernel, nil, {}, {}
  local _, is_written = ir.accesses(grid)
  for position, parameter in ipairs(grid.parameters) do
    if is_written[parameter] then compiled.written[#compiled.written + 1] = position end
  end
  return compiled
end

---@param grid tenon.ir.Grid
---@param device string
---@return tenon.CompiledGrid
local function compiled_for(grid, device)
  local by_device = compiled_grids[grid] or {}
  compiled_grids[grid] = by_device
  by_device[device] = by_device[device] or grids.compile(grid, device)
  return by_device[device]
end

---@param site tenon.Site
---@param words integer[]
---@return any[]
local function values_of(site, words)
  local values = {}
  for i, word in ipairs(words) do
    local type = site.types and site.types[i] or "int64"
    values[i] = word
    if type == "bool" then values[i] = word ~= 0 end
    if type:find("^float") then values[i] = string.unpack("d", string.pack("i8", word)) end
  end
  return values
end

local MESSAGES = {
  index = core.describe_index_error,
  size = function(size) return ("tn.scratch cannot have the negative size %d"):format(size) end,
  empty = function() return "the stack is empty" end,
}

--- Raises the error of a statement. The engine's own statements name no line, since the user's call is the place.
---@param statement tenon.ir.Statement
---@param kind string
---@param ... any
function grids.raise(statement, kind, ...)
  local message = kind == "fail" and statement.format:format(...) or MESSAGES[kind](...)
  if not statement.where or statement.where:find("^tenon:") then errors.raise("%s", message) end
  error(statement.where .. ": " .. message, 0)
end

--- Adds the heaps to the arguments, and gives the number of threads that they have room for.
---@param compiled tenon.CompiledGrid
---@param device string
---@param threads integer
---@param arguments table
---@return integer threads
---@return integer group_size
local function add_heaps(compiled, device, threads, arguments)
  local bytes = 0.0
  for i, dtype in ipairs(compiled.heaps) do
    bytes = bytes + (compiled.capacities[i] or FIRST_CAPACITY) * core.dtypes[dtype].size
  end
  threads = math.min(threads, math.max(math.floor(HEAP_BYTES / bytes), 1))
  local group_size = threads < 32 and 1 or 32
  threads = (threads + group_size - 1) // group_size * group_size
  for i, dtype in ipairs(compiled.heaps) do
    arguments[arguments.n + i] = prims.empty({ compiled.capacities[i] or FIRST_CAPACITY, threads }, dtype, device)
  end
  return threads, group_size
end

--- How much scratch memory a thread needs is known only once it has run. So a launch whose heap turns out too small is
--- undone, and tried again with a larger one.
---@param compiled tenon.CompiledGrid
---@param device string
---@param count integer
---@param threads integer
---@param arguments table
---@return integer? site
---@return integer[]? words
local function launch_with_heaps(compiled, device, count, threads, arguments)
  local backups, last = {}, arguments.n + #compiled.heaps
  for i, position in ipairs(compiled.written) do
    backups[i] = prims.convert(arguments[position], arguments[position].dtype, true)
  end
  while true do
    local fitting, group_size = add_heaps(compiled, device, threads, arguments)
    local number, words =
      core.launch(compiled.kernel, count, fitting, group_size, true, table.unpack(arguments, 1, last))
    for i = arguments.n + 1, last do
      arguments[i]:free()
    end
    local site = compiled.sites[number]
    if not (site and site.kind == "full") then return number, words end
    local needed = values_of(site, assert(words))[1]
    if needed > core.limits.extent then errors.raise("out of memory: the scratch tensor is too large") end
    compiled.capacities[site.heap] = math.max(math.floor(needed), 2 * (compiled.capacities[site.heap] or 0))
    for i, position in ipairs(compiled.written) do
      core.assign(arguments[position], backups[i])
    end
  end
end

--- Runs a grid's iterations from 0 to `count - 1`. It waits for one that `can_stop`, and raises its error.
---@param grid tenon.ir.Grid
---@param device string
---@param count integer
---@param arguments table Packed.
---@param threads integer? At most this many run. For a grouped grid, this many run each iteration.
function grids.launch(grid, device, count, arguments, threads)
  if count <= 0 then return end
  local compiled = compiled_for(grid, device)
  local group_size = threads and (grid.is_grouped or threads == 1) and threads or GROUP_SIZE
  if grid.is_grouped then
    threads = count * group_size
  else
    threads = math.min(count, threads or grid.can_stop and MOST_STOPPABLE_THREADS or count)
  end
  local number, words
  if compiled.heaps[1] then
    number, words = launch_with_heaps(compiled, device, count, threads, arguments)
  else
    number, words =
      core.launch(compiled.kernel, count, threads, group_size, grid.can_stop, table.unpack(arguments, 1, arguments.n))
  end
  local site = compiled.sites[number]
  if site then grids.raise(site.statement, site.kind, table.unpack(values_of(site, assert(words)))) end
end

return grids
