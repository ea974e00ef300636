-- Finds the results of recorded branches and loop bodies that show other tensors' memory. transforms/sharing.lua says
-- why that matters.
local core = require("tenon.core")
local sharing = require("tenon.transforms.sharing")

local aliases = {}

--- For each of a function's first `count` results, returns the bases of the tensors from outside that it may show, and
--- an earlier result that it may share memory with.
---@param recorder tenon.Recorder
---@param count integer
---@return tenon.Base[][] shown
---@return table<integer, integer> twin_of
local function survey(recorder, count)
  local shown, twin_of, first_with = {}, {}, {}
  for i = 1, count do
    shown[i] = {}
    for _, origin in ipairs(sharing.origins(core.trace_of(recorder.outcome.tracers[i]).base)) do
      if origin.base.external then table.insert(shown[i], origin.base) end
      twin_of[i], first_with[origin.base] = twin_of[i] or first_with[origin.base], first_with[origin.base] or i
    end
  end
  return shown, twin_of
end

--- Links the results of a `cond` to whatever either branch may have returned as it is.
---@param captured tenon.CapturedSubgraphs
---@param results tenon.Tensor[]
function aliases.link_branches(captured, results)
  for _, recorder in ipairs(captured.recorders) do
    local shown, twin_of = survey(recorder, #results)
    for i, result in ipairs(results) do
      for _, base in ipairs(shown[i]) do
        sharing.link(result, base.external, captured.name)
      end
      if twin_of[i] then sharing.link(result, results[twin_of[i]], captured.name) end
    end
  end
end

--- Raises if a loop writes to a part of its carry that may be another tensor, or to that tensor. Then links the last
--- carry to whatever it may be.
---@param captured tenon.CapturedSubgraphs
---@param carry tenon.Tensor[] The last one.
---@param sequences tenon.Tensor[]
function aliases.link_carry(captured, carry, sequences)
  local recorder = captured.recorders[#captured.recorders]
  local shown, twin_of = survey(recorder, #carry)
  local position_of, has_twin = {}, {}
  for i = 1, captured.operand_count do
    position_of[recorder.externals[i]] = i
  end
  for i, twin in pairs(twin_of) do
    has_twin[i], has_twin[twin] = true, true
  end
  for i, result in ipairs(carry) do
    -- What one part of the carry shows in this step, another may show in the next.
    local parts, is_seen, own = { i }, { [i] = true }, recorder.externals[i]
    for _, part in ipairs(parts) do
      local is_shared = has_twin[part]
      for _, base in ipairs(shown[part]) do
        local position = position_of[base]
        if position and position <= #carry then
          parts[#parts + 1], is_seen[position] = not is_seen[position] and position or nil, true
        else
          if base.is_written then sharing.refuse(captured.name) end
          is_shared = true
          sharing.link(result, position and sequences[position - #carry] or base.external, captured.name)
        end
      end
      if is_shared and (own.is_written or own.is_stale) then sharing.refuse(captured.name) end
    end
    if twin_of[i] then sharing.link(result, carry[twin_of[i]], captured.name) end
  end
end

return aliases
