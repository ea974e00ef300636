-- Liveness on a body without `break`: finds the variables whose values meet at each `if` and loop.
local ir = require("tenon.compiler.ir")

---@alias tenon.ir.Variables table<tenon.ir.Variable, true>

---@class tenon.ir.Summary
---@field reads tenon.ir.Variables What it may read before assigning.
---@field kills tenon.ir.Variables What it is sure to assign.

---@param set tenon.ir.Variables
---@param others tenon.ir.Variables
---@return tenon.ir.Variables
local function include(set, others)
  for variable in pairs(others) do
    set[variable] = true
  end
  return set
end

--- Turns the set of what is live after a statement into that of what is live before it.
---@param live tenon.ir.Variables
---@param summary tenon.ir.Summary
local function step_back(live, summary)
  for variable in pairs(summary.kills) do
    live[variable] = nil
  end
  include(live, summary.reads)
end

---@param body tenon.ir.Statement[]
---@param exit tenon.ir.Operand?
---@param summaries table<table, tenon.ir.Summary> Gains the summary of each statement and of each body.
---@return tenon.ir.Summary
local function summarise(body, exit, summaries)
  local whole = { reads = exit and ir.is_variable(exit) and { [exit] = true } or {}, kills = {} }
  for i = #body, 1, -1 do
    local statement, reads, kills = body[i], {}, {}
    if statement.op == "if" then
      local first, second = summarise(statement.body, nil, summaries), summarise(statement.otherwise, nil, summaries)
      include(include(reads, first.reads), second.reads)
      for variable in pairs(first.kills) do
        kills[variable] = second.kills[variable]
      end
    elseif statement.body then
      include(reads, summarise(statement.body, statement.exit, summaries).reads)
      if statement.result then reads[statement.result] = nil end
    elseif statement.result then
      kills[statement.result] = true
    end
    for _, variable in ipairs(ir.reads(statement)) do
      reads[variable] = true
    end
    summaries[statement] = { reads = reads, kills = kills }
    step_back(whole.reads, summaries[statement])
    include(whole.kills, kills)
  end
  summaries[body] = whole
  return whole
end

--- For each `if` and loop, lists the variables that it assigns and that are read later, or by a later iteration.
---@param program_body tenon.ir.Statement[]
---@return table<tenon.ir.Statement, tenon.ir.Variable[]>
return function(program_body)
  local summaries, merges = {}, {}
  summarise(program_body, nil, summaries)

  ---@param body tenon.ir.Statement[]
  ---@param live tenon.ir.Variables At its end.
  local function visit(body, live)
    for i = #body, 1, -1 do
      local statement = body[i]
      if statement.body then
        local after, merged = include({}, live), {}
        if statement.op ~= "if" then include(after, summaries[statement.body].reads) end
        local unlisted = include({}, after)
        if statement.result then unlisted[statement.result] = live[statement.result] end
        ir.walk({ statement }, function(inner)
          if not unlisted[inner.result or false] then return end
          merged[#merged + 1], unlisted[inner.result] = inner.result, nil
        end)
        merges[statement] = merged
        if statement.otherwise then visit(statement.otherwise, include({}, after)) end
        if ir.is_variable(statement.exit) then after[statement.exit] = true end
        visit(statement.body, after)
      end
      step_back(live, summaries[statement])
    end
  end
  visit(program_body, {})
  return merges
end
