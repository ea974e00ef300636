-- `tn.profile`: where a function's time goes, by op and by label. It is an interpreter that only watches.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local Forwarding = require("tenon.transforms.forwarding")
local metadata = require("tenon.dispatch.metadata")
local stack = require("tenon.dispatch.stack")
local tree = require("tenon.util.tree")

---@class tenon.Tally
---@field calls integer
---@field seconds number
---@field bytes integer Of the operands and the results.

---@class tenon.Profile
---@field seconds number Of the whole call.
---@field ops table<string, tenon.Tally>
---@field labels table<string, tenon.Tally> By texts such as "stage=encoder".
---@field events { name: string, start: number, seconds: number, bytes: integer, labels: tenon.Labels }[]
local Profile = { __name = "tenon.Profile" }
Profile.__index = Profile

local MAX_EVENTS = 1 << 18

---@class tenon.Watcher: tenon.ForwardingInterpreter
local Watcher = Forwarding.subclass()

local state = { watcher = nil }

---@param tallies table<string, tenon.Tally>
---@param key string
---@param seconds number
---@param bytes number
---@param calls integer?
local function count(tallies, key, seconds, bytes, calls)
  local tally = tallies[key] or { calls = 0, seconds = 0, bytes = 0 }
  tally.calls = tally.calls + (calls or 1)
  tally.seconds, tally.bytes = tally.seconds + seconds, tally.bytes + math.floor(bytes)
  tallies[key] = tally
end

--- `label_sets` has the labels of each op that was fused into the step, and they share its cost evenly.
---@param name string
---@param start number
---@param seconds number
---@param bytes integer
---@param label_sets tenon.Labels[]
---@param calls integer? One by default.
function Watcher:note(name, start, seconds, bytes, label_sets, calls)
  local profile, shares, merged = self.profile, {}, {}
  count(profile.ops, name, seconds, bytes, calls)
  for _, labels in ipairs(label_sets) do
    for key, value in pairs(labels) do
      shares[key .. "=" .. value], merged[key] = (shares[key .. "=" .. value] or 0) + 1 / #label_sets, value
    end
  end
  for label, share in pairs(shares) do
    count(profile.labels, label, seconds * share, bytes * share, calls)
  end
  local event = { name = name, start = start - self.start, seconds = seconds, bytes = bytes, labels = merged }
  if #profile.events < MAX_EVENTS then profile.events[#profile.events + 1] = event end
  return event
end

---@param parameters tenon.Parameter[]
---@param values any[]
---@return integer
local function bytes_among(parameters, values)
  local bytes = 0
  tree.select_tensors(
    parameters,
    values,
    function(x) bytes = bytes + (x:is_deleted() and 0 or x:numel() * x:element_size()) end
  )
  return bytes
end

---@param op tenon.Overload
---@param arguments any[]
---@return any ...
function Watcher:measure(op, arguments)
  local start = core.clock()
  local results = { stack.call(op, arguments) }
  local seconds, schema = core.clock() - start, op.schema
  local bytes = op.traits.view and 0 or bytes_among(schema.arguments, arguments) + bytes_among(schema.results, results)
  local event = self:note(op.name, start, seconds, bytes, { metadata.current() })
  tree.select_tensors(schema.results, results, function(result) self.event_of[result] = event end)
  return table.unpack(results, 1, #schema.results)
end

function Watcher:call(op, arguments)
  local _ <close> = stack.descend(self)
  return self:measure(op, arguments)
end

function Watcher:assign(target, source)
  local _ <close> = stack.descend(self)
  local start = core.clock()
  core.assign(target, source)
  self:note("copy", start, core.clock() - start, 2 * target:numel() * target:element_size(), { metadata.current() })
end

Watcher.write = Watcher.assign

function Watcher:tag(tensor, labels)
  local event = self.event_of[tensor]
  for key, value in pairs(event and labels or {}) do
    if not event.labels[key] then count(self.profile.labels, key .. "=" .. value, event.seconds, event.bytes) end
    event.labels[key] = event.labels[key] or value
  end
  Forwarding.tag(self, tensor, labels)
end

local StepTiming = {}

--- Until the result is closed, the steps of compiled functions report to `watcher`, or to none.
---@param watcher tenon.Watcher?
---@return table
local function time_steps(watcher)
  local timing = setmetatable({ watcher = state.watcher, observer = false }, StepTiming)
  local observer = watcher
    and function(op, arguments)
      local _ <close> = time_steps(nil)
      return watcher:measure(op, arguments)
    end
  timing.observer, state.watcher = stack.set_observer(observer) or false, watcher
  return timing
end

--- It allocates nothing, so it works when memory has run out.
function StepTiming:__close()
  state.watcher = self.watcher
  stack.set_observer(self.observer or nil)
end

--- A compiled function runs as it does without a profile, and its plans report each step.
function Watcher:call_compiled(compilation, ...)
  local _ <close> = stack.descend(self)
  local _ <close> = time_steps(self)
  return compilation.compiled(...)
end

--- A step inside a loop gives one event for all its runs. The step that holds it gives none.
---@param description { steps: tenon.StepDescription[] }
---@param times number[]
---@param runs integer[]
function core.hooks.profile_plan(description, times, runs)
  local start = core.clock()
  for i, step in ipairs(description.steps) do
    start = start - (step.holds_steps and 0 or times[i])
  end
  for i, step in ipairs(description.steps) do
    if runs[i] > 0 and not step.holds_steps then
      state.watcher:note(step.name, start, times[i], step.bytes * runs[i], step.labels, runs[i])
      start = start + times[i]
    end
  end
end

---@param lines string[]
---@param heading string
---@param tallies table<string, tenon.Tally>
---@param total number
local function add_table(lines, heading, tallies, total)
  local names, width = {}, #heading
  for name in pairs(tallies) do
    names[#names + 1], width = name, math.min(math.max(width, #name), 60)
  end
  table.sort(names, function(a, b) return tallies[a].seconds > tallies[b].seconds end)
  local function row(name, ...)
    local shown = #name > width and name:sub(1, width - 3) .. "..." or name
    lines[#lines + 1] = ("%-" .. width .. "s %8s %10s %6s %10s"):format(shown, ...)
  end
  row(heading, "calls", "ms", "%", "MB")
  for _, name in ipairs(names) do
    local tally = tallies[name]
    local milliseconds, share = ("%.3f"):format(tally.seconds * 1e3), ("%.1f"):format(100 * tally.seconds / total)
    row(name, tally.calls, milliseconds, share, ("%.2f"):format(tally.bytes / 1e6))
  end
end

function Profile:__tostring()
  local lines = { ("%.3f ms in all"):format(self.seconds * 1e3), "" }
  add_table(lines, "op", self.ops, self.seconds)
  if next(self.labels) then
    lines[#lines + 1] = ""
    add_table(lines, "label", self.labels, self.seconds)
  end
  return table.concat(lines, "\n")
end

--- Writes a trace that Perfetto and chrome://tracing open.
---@param path string
function Profile:save(path)
  local events = tree.map(self.events, function(event)
    local details = metadata.merge(event.labels, {}) ---@type table<string, string|integer>
    details.bytes = event.bytes
    return {
      name = event.name,
      ph = "X",
      pid = 1,
      tid = 1,
      ts = event.start * 1e6,
      dur = event.seconds * 1e6,
      args = details,
    }
  end)
  local text = require("tenon.util.json").encode({ traceEvents = events })
  require("tenon.util.files").replace(path, function(file) return file:write(text) end)
end

--- Calls `f(...)`, and gives a profile of that call, then its results.
---@param f function
---@param ... any
---@return tenon.Profile
---@return any ...
return function(f, ...)
  errors.check_callable(f, "tn.profile")
  local profile = setmetatable({ ops = {}, labels = {}, events = {} }, Profile)
  local watcher = { parent = stack.current(), profile = profile, event_of = setmetatable({}, { __mode = "k" }) }
  watcher.start = core.clock()
  local results = table.pack(stack.run(setmetatable(watcher, Watcher), f, ...))
  profile.seconds = core.clock() - watcher.start
  return profile, table.unpack(results, 1, results.n)
end
