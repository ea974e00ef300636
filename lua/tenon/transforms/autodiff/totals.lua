-- The cotangents that have reached each value while a tape is walked backwards.
--
-- The gradient of reading or writing a small view is as large as the view's base. Adding up one of those for each row
-- would take quadratic time, so once a total is a tensor that nothing else refers to, only the view's part is changed.
local core = require("tenon.core")
local strided = require("tenon.tensor.strided")
local views = require("tenon.transforms.views")

---@class tenon.Totals
---@field of table<table, tenon.Tensor> By traced value.
---@field is_owned table<tenon.Tensor, boolean>
local Totals = {}
Totals.__index = Totals

---@return tenon.Totals
function Totals.new() return setmetatable({ of = {}, is_owned = setmetatable({}, { __mode = "k" }) }, Totals) end

---@param traced table
---@param gradient tenon.Tensor?
function Totals:add(traced, gradient)
  if gradient and traced.is_tracked then
    self.of[traced] = self.of[traced] and self.of[traced] + gradient or gradient
  end
end

---@param traced table
---@return tenon.Tensor?
function Totals:take(traced)
  local total = self.of[traced]
  self.of[traced] = nil
  return total
end

--- If a tape entry reads or writes a small view whose elements are all different, returns its base and the view.
---@param entry table
---@return tenon.StridedView?
---@return tenon.StridedView
local function geometry_of(entry)
  local first = entry.op.structural == "view" and 2 or 3
  local base, view = strided.from_arguments(entry.arguments[1], table.unpack(entry.arguments, first, first + 4))
  local is_plain = views.is_small_part(base, view)
    and strided.bytes(view) > 0
    and not core.overlaps_itself(strided.meta(view))
  return is_plain and base or nil, view
end

--- Does the backward step of reading or writing a view. `by_rule` does it in the usual way, where it cannot be done in
--- place.
---@param entry table
---@param cotangent tenon.Tensor
---@param by_rule fun()
function Totals:add_view(entry, cotangent, by_rule)
  local base, view = geometry_of(entry)
  if not base then return by_rule() end
  local operand, is_read = entry.traced_values[1], entry.op.structural == "view"
  local total = cotangent
  if is_read then total = self.of[operand] end
  local part = self.is_owned[total] and views.part_of(total, base, view)
  if part and is_read then
    part:add_(cotangent)
  elseif part then
    if entry.traced_values[2].is_tracked then self:add(entry.traced_values[2], part:clone()) end
    part:zero_()
    self:add(operand, total)
  else
    by_rule()
    if self.of[operand] then self.is_owned[self.of[operand]] = true end
  end
end

return Totals
