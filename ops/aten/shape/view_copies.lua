-- The forms of views that PyTorch's tracers use: those that copy, and those that it does not track as views.
local bundled = require("tenon.registry.bundled")
local core = require("tenon.core")
local samples = require("ops.lib.samples")
local support = require("ops.lib.support")

local aten = bundled.aten

local function on(shape, ...) return samples.call(samples.real, shape, ...) end

local function copy_of(x) return x:clone({ memory_format = "contiguous_format" }) end

-- Each row has the name, the overload, the parameters after `self`, an example, and the op that makes the view.
local FORMS = {
  { "alias_copy", "", "", on({ 2, 3 }) },
  { "diagonal_copy", "", ", int offset=0, int dim1=0, int dim2=1", on({ 3, 4 }, 1) },
  { "expand_copy", "", ", SymInt[] size, *, bool implicit=False", on({ 3, 1 }, { 2, 3, 2 }) },
  { "narrow_copy", "", ", int dim, SymInt start, SymInt length", on({ 2, 4 }, 1, 1, 2) },
  { "permute_copy", "", ", int[] dims", on({ 2, 3, 2 }, { 2, 0, 1 }) },
  { "select_copy", ".int", ", int dim, SymInt index", on({ 2, 3 }, 1, 2) },
  {
    "slice_copy",
    ".Tensor",
    ", int dim=0, SymInt? start=None, SymInt? end=None, SymInt step=1",
    on({ 5 }, 0, 1, 4, 2),
  },
  { "squeeze_copy", "", "", on({ 1, 3 }) },
  { "squeeze_copy", ".dim", ", int dim", on({ 1, 3, 1 }, 0) },
  { "squeeze_copy", ".dims", ", int[] dim", on({ 1, 3, 1 }, { 0, 2 }) },
  { "t_copy", "", "", on({ 2, 3 }) },
  { "transpose_copy", ".int", ", int dim0, int dim1", on({ 2, 3, 2 }, 0, 1) },
  { "unfold_copy", "", ", int dimension, int size, int step", on({ 5 }, 0, 3, 2) },
  { "unsqueeze_copy", "", ", int dim", on({ 2, 3 }, 1) },
  { "view_copy", "", ", SymInt[] size", on({ 2, 3 }, { 3, 2 }), "reshape" },
  { "_unsafe_view", "", ", SymInt[] size", on({ 2, 3 }, { 3, 2 }), "reshape" },
}

local LIST_FORMS = {
  { "split_copy", ".Tensor", ", SymInt split_size, int dim=0", on({ 5 }, 2) },
  { "split_with_sizes_copy", "", ", SymInt[] split_sizes, int dim=0", on({ 5 }, { 2, 3 }) },
  { "unbind_copy", ".int", ", int dim=0", on({ 2, 3 }) },
  { "unsafe_chunk", "", ", int chunks, int dim=0", on({ 5 }, 2), "chunk" },
  { "unsafe_split", ".Tensor", ", SymInt split_size, int dim=0", on({ 5 }, 2), "split" },
}

for _, forms in ipairs({ FORMS, LIST_FORMS }) do
  for _, row in ipairs(forms) do
    local name, overload, parameters, examples = table.unpack(row)
    local view, gives_list = row[5] or name:gsub("_copy$", ""), forms == LIST_FORMS
    local schema = ("%s%s(Tensor self%s) -> %s"):format(
      name,
      overload,
      parameters,
      gives_list and "Tensor[]" or "Tensor"
    )
    aten:op(schema, function(...)
      local result = core.invoke(aten[view][overload == "" and "default" or overload:sub(2)], ...)
      return gives_list and support.map(result, copy_of) or copy_of(result)
    end, {
      doc = not overload:find("^%.dim") and ("A copy of what `%s` gives."):format(view) or nil,
      examples = examples,
      inplace = false,
    })
  end
end
