-- The commands that measure: variables, time, a profile, and the fused plan.
local core = require("tenon.core")
local display = require("tenon.repl.display")
local scope = require("tenon.repl.scope")
local style = require("tenon.repl.style")
local system = require("tenon.repl.system")

local measuring = {}

local ROUNDS, SECONDS_IN_ALL, MAX_FIELDS_SEARCHED, MAX_SUMMARY = 9, 1, 100000, 40

--- The globals that a script did not make.
local GIVEN = {}
for name in ("_G _VERSION arg coroutine debug io math os package string table tn utf8"):gmatch("%S+") do
  GIVEN[name] = true
end

--- The count and the bytes of the tensors in a value and in its tables, as far as a bounded search finds them.
---@param value any
---@return integer
---@return number
local function tensors_in(value)
  local count, bytes, is_seen, queue, budget = 0, 0.0, {}, { { value } }, MAX_FIELDS_SEARCHED
  for _, holder in ipairs(queue) do
    for _, field in next, holder do
      budget = budget - 1
      if budget < 0 then return count, bytes end
      local is_tensor = core.is_tensor(field) and not field:is_deleted() and field.device ~= "meta"
      if (is_tensor or type(field) == "table") and not is_seen[field] then
        is_seen[field], queue[#queue + 1] = true, not is_tensor and field or nil
        if is_tensor then
          count, bytes = count + 1, bytes + 1.0 * field:numel() * field:element_size()
        end
      end
    end
  end
  return count, bytes
end

---@param value any
---@param tensor_count integer
---@return string
local function summary(value, tensor_count)
  if core.is_tensor(value) then return display.tensor_type(value) end
  if core.record_of(value) then return "op " .. core.record_of(value).name end
  if type(value) == "string" then return #value > MAX_SUMMARY and "string" or display.value(value) end
  if type(value) ~= "table" and type(value) ~= "userdata" then return display.value(value) end
  local name = rawget(system.raw_metatable(value) or {}, "__name")
  local kind = type(name) == "string" and style.head(name, MAX_SUMMARY) or type(value)
  return tensor_count > 0 and kind .. " with " .. style.count(tensor_count, "tensor") or kind
end

function measuring.variables()
  local rows = {}
  local function add(name, kind, value)
    local count, bytes = tensors_in(value)
    bytes = type(value) == "string" and #value or bytes
    rows[#rows + 1] = { name, style.paint("dim", kind), summary(value, count), bytes > 0 and style.bytes(bytes) or nil }
  end
  for name, variable in pairs(scope.locals) do
    add(name, variable.is_constant and "const" or "local", variable.get())
  end
  for name, value in next, core.globals() do
    local is_given = GIVEN[name] or (type(value) == "function" and not system.locate(value))
    if type(name) == "string" and not (is_given or scope.locals[name]) then add(name, "global", value) end
  end
  table.sort(rows, function(a, b) return a[1] < b[1] end)
  style.say(rows[1] and style.table(rows) or "There are no variables yet.")
end

---@param run function
---@param count integer
---@return number
local function seconds_for(run, count)
  local start = core.clock()
  for _ = 1, count do
    run()
  end
  local seconds = core.clock() - start
  core.check_stop()
  return seconds
end

--- The first call loads and compiles, so it counts only if it is too long to repeat. It also runs watched, so that
--- Ctrl-C can stop code that never ends, even in a coroutine.
---@param code string
function measuring.time(code)
  local run, budget = scope.compile(code, true), math.min(SECONDS_IN_ALL, system.seconds_left() / 4)
  local first = seconds_for(run, 1)
  if first > budget then return style.say(style.paint("bold", style.seconds(first)) .. " (one call)") end
  system.stop_watching()
  local count, seconds = 1, seconds_for(run, 1)
  while seconds < budget / ROUNDS / 4 do
    count = count * 2
    seconds = seconds_for(run, count)
  end
  local times, spent = { seconds / count }, seconds
  while #times < ROUNDS and (spent < budget or #times < 2) do
    seconds = seconds_for(run, count)
    times[#times + 1], spent = seconds / count, spent + seconds
  end
  table.sort(times)
  local median = (times[(#times + 1) // 2] + times[#times // 2 + 1]) / 2
  style.say(
    ("%s per call (%s to %s over %d rounds of %s; the first call took %s)"):format(
      style.paint("bold", style.seconds(median)),
      style.seconds(times[1]),
      style.seconds(times[#times]),
      #times,
      count,
      style.seconds(first)
    )
  )
end

---@param code string
function measuring.profile(code) style.say(tostring((require("tenon.transforms.profile")((scope.compile(code, true)))))) end

--- Records the code and plans it, without computing anything.
---@param code string
function measuring.graph(code)
  local settings = { name = "%graph", has_exact_inputs = true }
  local graph = require("tenon.transforms.recording").record(settings, scope.compile(code, true), { n = 0 }):graph()
  style.say(tostring(graph))
  for _, schedule in ipairs(require("tenon.backends").schedules(graph)) do
    local rows = {}
    for i, step in ipairs(require("tenon.backends.planner.schedule").describe(schedule)) do
      local name = step.folded and ("fused(%s, %s)"):format(step.name:match("[^:]*$"), step.folded) or step.name
      rows[i] = { "  " .. i, ("  "):rep(step.depth) .. style.paint("bold", name), "moves " .. style.bytes(step.bytes) }
    end
    style.say(("\nplan: %s, %s of temporaries"):format(style.count(#rows, "step"), style.bytes(schedule.arena_bytes)))
    if rows[1] then style.say(style.table(rows)) end
  end
end

return measuring
