-- Reading and writing a view as pure functions of its base, which is how transforms see every view and every write to
-- one. `layout` is the base's strides as the program knew them; its value may by now lie in memory another way.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local prims, concat = bundled.prims, support.concat

local GEOMETRY = "int[] layout, int[] size, int[] stride, int offset, ScalarType dtype"

local function geometry() return require("tenon.tensor.strided") end

prims:op("restride(Tensor(a) self, int[] size, int[] stride, int offset, ScalarType dtype) -> Tensor(a)", "restride", {
  examples = samples.call(samples.real, { 6 }, { 2 }, { 2 }, 8, "float64"),
})

local function copy_with_strides(x, strides)
  local copy = prims.empty(x.shape, x.dtype, x.device, strides)
  return copy:copy_(x)
end

local function view_of(x, base, view)
  local found = geometry().compose(base, view, x:stride())
  return found and prims.restride(x, found.shape, found.strides, found.offset, found.dtype)
end

--- A view of other bits than the numbers' own, or their parts, carries no gradient.
local function keeps_numbers(base, view) return core.dtypes[base.dtype].real == core.dtypes[view.dtype].real end

--- Adds up a cotangent whose elements share places in the base, through a flat buffer.
local function accumulate(cotangent, base, view)
  local strided = geometry()
  local _, low, high = core.locate(strided.meta(base))
  local size = core.dtypes[view.dtype].size
  local places = prims.full({}, "int64", cotangent.device, (view.offset - low) // size)
  for d, length in ipairs(view.shape) do
    places = places:unsqueeze(-1) + prims.iota({ length }, "int64", cotangent.device, 0, view.strides[d])
  end
  local flat = cotangent:new_zeros({ (high - low) // size }):index_add(0, places:flatten(), cotangent:flatten())
  return prims.as_strided(flat, { 1 }, base.shape, base.strides, -low, base.dtype)
end

local function view_vjp(cotangent, _, x, ...)
  local strided = geometry()
  local base, view = strided.from_arguments(x, ...)
  if not keeps_numbers(base, view) or cotangent:numel() == 0 then return nil end
  local repeated = {}
  view.shape = support.map(view.shape, function(size, d)
    if size == 1 or view.strides[d] ~= 0 then return size end
    repeated[#repeated + 1] = d - 1
    return 1
  end)
  if #repeated > 0 then cotangent = cotangent:sum(repeated, true) end
  if core.overlaps_itself(strided.meta(view)) then return accumulate(cotangent, base, view) end
  local inverse = strided.inverse(base, view)
  if inverse then return prims.as_strided(cotangent, strided.arguments(view, inverse)) end
  return prims.as_strided_scatter(x:zeros_like(), cotangent, strided.arguments(base, view))
end

--- The geometry for a batch of bases, each laid out after the last.
local function batched_geometry(batch, ...)
  local base, view = geometry().from_arguments({ shape = support.sub(batch.shape, 2), dtype = batch.dtype }, ...)
  local _, low, high = core.locate(geometry().meta(base))
  local base_size, view_size = core.dtypes[base.dtype].size, core.dtypes[view.dtype].size
  local widest = math.max(base_size, view_size)
  local span = (high - low + widest - 1) // widest * widest
  local strides = concat(span // view_size, view.strides)
  return concat(span // base_size, base.strides), concat(#batch, view.shape), strides, view.offset, view.dtype
end

prims:op("as_strided(Tensor(a) base, " .. GEOMETRY .. ") -> Tensor(a)", function(x, ...)
  local base, view = geometry().from_arguments(x, ...)
  return view_of(x, base, view) or view_of(copy_with_strides(x, base.strides), base, view)
end, {
  key = "CPU",
  structural = "view",
  meta = function(_, _, size, stride, _, dtype) return core.dense_like(core.meta(dtype, size, stride)) end,
  vjp = view_vjp,
  jvp = function(tangents, _, x, ...)
    return keeps_numbers(geometry().from_arguments(x, ...)) and prims.as_strided(tangents[1], ...) or nil
  end,
  batch = function(_, x, ...) return prims.as_strided(x, batched_geometry(x, ...)) end,
  examples = samples.call(samples.real, { 2, 3 }, { 3, 1 }, { 2, 2 }, { 1, 1 }, 8, "float64"),
  inplace = false,
})

--- The rules of a scatter. Transforms also need them for its in-place form, which they then call as `scatter`.
local function rules_with(scatter)
  return {
    vjp = function(cotangent, _, x, source, ...)
      local arguments = table.pack(...)
      local function for_base() return prims.as_strided_scatter(cotangent, source:zeros_like(), table.unpack(arguments)) end
      return for_base, keeps_numbers(geometry().from_arguments(x, ...)) and prims.as_strided(cotangent, ...) or nil
    end,
    jvp = function(tangents, _, x, source, ...)
      local written = keeps_numbers(geometry().from_arguments(x, ...)) and tangents[2] or source:zeros_like()
      return scatter(tangents[1] or x:zeros_like(), written, ...)
    end,
    batch = function(batched, x, source, ...)
      local size = support.batch_size(batched, x, source)
      x = support.with_batch(x, batched[1], size)
      return scatter(x, support.with_batch(source, batched[2], size), batched_geometry(x, ...))
    end,
  }
end

local scatter_rules = rules_with(function(...) return prims.as_strided_scatter(...) end)

prims:op("as_strided_scatter(Tensor base, Tensor source, " .. GEOMETRY .. ") -> Tensor", function(x, source, ...)
  local base, view = geometry().from_arguments(x, ...)
  local result = copy_with_strides(x, geometry().home_strides(base, view))
  view_of(result, base, view):copy_(source)
  return result
end, {
  key = "CPU",
  structural = "scatter",
  meta = function(x, _, ...)
    return core.meta(x.dtype, x.shape, geometry().home_strides(geometry().from_arguments(x, ...)))
  end,
  vjp = scatter_rules.vjp,
  jvp = scatter_rules.jvp,
  batch = scatter_rules.batch,
  rules_with = rules_with,
  examples = function() return { { samples.real(2, 3), samples.real(2), { 3, 1 }, { 2 }, { 3 }, 8, "float64" } } end,
})
