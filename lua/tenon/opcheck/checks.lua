-- The checks of `tn.opcheck`, in the order in which they run. Each raises what it finds wrong.
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local gradients = require("tenon.opcheck.gradients")
local namespaces = require("tenon.registry.namespaces")
local tn = require("tenon")
local tree = require("tenon.util.tree")
local strided = require("tenon.tensor.strided")

local BATCH_SIZE = 5

--- Whether the op can run without values. One with a CPU body and no meta rule does not claim to.
---@param subject tenon.Subject
---@return boolean
local function is_static(subject)
  local op = subject.op
  local has_shapes = op.primitive or op.composite or op.rules.meta or op.rules.lower
  return has_shapes ~= nil and not (subject.options.value_dependent or op.traits.value_dependent)
end

---@param x tenon.Tensor
---@return tenon.Tensor
local function copy_of(x) return x:is_read_only() and x or x:clone() end

--- The same values, with gaps, and with the dims in reverse order in memory.
---@param x tenon.Tensor
---@return tenon.Tensor
local function oddly_strided(x)
  local strides, stride = {}, 2
  for d, size in ipairs(x.shape) do
    strides[d], stride = stride, stride * math.max(size, 1)
  end
  return tn.empty_strided(x.shape, strides, { dtype = x.dtype }):copy_(x)
end

---@param subject tenon.Subject
local function check_eager(subject) subject.expected = subject:run(tree.map(subject.tensors, copy_of)) end

---@param subject tenon.Subject
local function check_mutation(subject)
  local copies = tree.map(subject.tensors, copy_of)
  subject:run(copies)
  for i, copy in ipairs(copies) do
    if copy:tobytes() ~= subject.tensors[i]:tobytes() then
      errors.raise("it changes its tensor argument %d, which the schema does not mark as Tensor(a!)", i)
    end
  end
end

--- The binding copies such a result, so the fault costs time rather than answers. Bundled ops count on that.
---@param subject tenon.Subject
local function check_aliasing(subject)
  local op = subject.op
  if op.is_bundled or not op.body then return end
  local arguments = subject:arguments_with(tree.map(subject.tensors, copy_of))
  local results = { op.body(table.unpack(arguments, 1, arguments.n)) }
  for r, parameter in ipairs(op.schema.results) do
    tree.select_tensors({ parameter }, { results[r] }, function(result)
      local shared = tree.select_tensors(
        op.schema.arguments,
        arguments,
        function(x) return core.may_overlap(x, result) end
      )
      if next(shared) and not parameter.alias then
        errors.raise("result %d aliases argument %d, which the schema does not mark as Tensor(a)", r, (next(shared)))
      end
    end)
  end
end

---@param subject tenon.Subject
local function check_repeatable(subject)
  local succeeded, problem = pcall(subject.compare, subject, subject:run(subject.tensors), subject.expected)
  if not succeeded then errors.raise("a second call differs; if it should, mark it nondeterministic: %s", problem) end
end

---@param subject tenon.Subject
local function check_strides(subject)
  local first = subject.op.schema.results[1]
  if (first and first.alias and not first.written) or subject.options.reads_offset then return end
  subject:compare(subject:run(tree.map(subject.tensors, oddly_strided)), subject.expected)
end

--- The variants that are derived from the op, or written by hand in their place.
---@param subject tenon.Subject
---@param suffix string
---@param is_wanted fun(variant: tenon.Overload): boolean
---@return tenon.Overload?
local function find_variant(subject, suffix, is_wanted)
  local packet = not subject.op.schema.mutates and namespaces.packet(subject.op.name .. suffix)
  for _, variant in ipairs(packet and packet.overloads or {}) do
    if is_wanted(variant) then return variant end
  end
end

---@param subject tenon.Subject
local function check_out(subject)
  local schema = subject.op.schema
  local out_schema = require("tenon.registry.variants").out(schema, subject.options.out)
  local variant = out_schema
    and find_variant(subject, "", function(other) return other.schema.overload == out_schema.overload end)
  local is_list = schema.results[1] and schema.results[1].list
  if not variant or (not is_list and #subject.expected ~= #schema.results) then return end
  for _, lay_out in ipairs({ tn.clone, oddly_strided }) do
    local targets = tree.map(subject.expected, function(x) return lay_out(x:ones_like()) end)
    local arguments = subject:arguments_with(subject.tensors)
    table.move(is_list and { targets } or targets, 1, #schema.results, arguments.n + 1, arguments)
    local returned = core.invoke(variant.op, table.unpack(arguments, 1, arguments.n + #schema.results))
    if not is_list and not rawequal(returned, targets[1]) then errors.raise("it does not give its target back") end
    subject:compare(targets, subject.expected)
  end
end

---@param subject tenon.Subject
local function check_in_place(subject)
  local schema, wanted = subject.op.schema, subject.expected[1]
  local variant = find_variant(
    subject,
    "_",
    function(other) return other.schema.overload == schema.overload and #other.schema.arguments == #schema.arguments end
  )
  for _, lay_out in
    ipairs(variant and #subject.expected == 1 and not schema.results[1].alias and { tn.clone, oddly_strided } or {})
  do
    ---@cast variant tenon.Overload
    local arguments, written = subject:arguments_with(subject.tensors), variant.written or 1
    local target = lay_out(arguments[written])
    if target.dtype ~= wanted.dtype or not strided.same_shape(target.shape, wanted.shape) then return end
    arguments[written] = target
    if not rawequal(core.invoke(variant.op, table.unpack(arguments, 1, arguments.n)), target) then
      errors.raise("it does not give its target back")
    end
    subject:compare({ target }, subject.expected)
  end
end

---@param subject tenon.Subject
local function check_meta(subject)
  if not is_static(subject) then return end
  subject:compare(tn.eval_shape(function(tensors) return subject:run(tensors) end, subject.tensors), subject.expected)
end

---@param subject tenon.Subject
local function check_lower(subject)
  local op = subject.op
  if op.rules.lower then subject:compare(subject:run(subject.tensors, op.rules.lower), subject.expected) end
  if op.composite and op.reads_elements then
    subject:compare(subject:run(subject.tensors, op.composite), subject.expected)
  end
end

--- Other values of the same kind: those of `x` in another order, or else scaled a little.
---@param x tenon.Tensor
---@param k integer
---@param may_reorder boolean
---@return tenon.Tensor
local function variation(x, k, may_reorder)
  if may_reorder and k % 2 == 0 and x:numel() > 1 then x = x:flatten():flip(0):reshape(x.shape) end
  return (x:is_floating_point() or x:is_complex()) and x * (1 - 0.03 * (k - 1)) or x
end

--- The examples of a batch and their results, or nothing if the op refuses one of them.
---@param subject tenon.Subject
---@param in_dims any[]
---@param may_reorder boolean
---@return tenon.Tensor[][]?
---@return tenon.Tensor[][]?
local function loop_over_examples(subject, in_dims, may_reorder)
  local examples, results = {}, {}
  for k = 1, BATCH_SIZE do
    examples[k] = tree.map(subject.tensors, function(x, i) return in_dims[i] and variation(x, k, may_reorder) or x end)
    local succeeded, outputs = pcall(subject.run, subject, examples[k])
    if not succeeded then return nil end
    results[k] = outputs
  end
  return examples, results
end

---@param subject tenon.Subject
---@param in_dims any[]
local function check_batch_of(subject, in_dims)
  local examples, results = loop_over_examples(subject, in_dims, true)
  if not examples then
    examples, results = loop_over_examples(subject, in_dims, false)
  end
  if not (examples and results) then return end
  local function stacked(lists, i)
    return tn.stack(tree.map(lists, function(list) return list[i] end))
  end
  local batch = tree.map(subject.tensors, function(x, i) return in_dims[i] and stacked(examples, i) or x end)
  local mapped = tn.vmap(function(tensors) return subject:run(tensors) end, { in_dims = { in_dims } })
  subject:compare(mapped(batch), tree.map(results[1], function(_, i) return stacked(results, i) end))
end

--- All the tensors batched, then each alone.
---@param subject tenon.Subject
local function check_batch(subject)
  local count, op = #subject.tensors, subject.op
  if count == 0 or #subject.expected == 0 or subject.options.value_dependent or op.traits.value_dependent then
    return
  end
  for alone = 0, count > 1 and count or 0 do
    check_batch_of(subject, tree.map(subject.tensors, function(_, i) return (alone == 0 or i == alone) and 0 end))
  end
end

---@param subject tenon.Subject
local function check_jit(subject)
  for _, backend in ipairs(is_static(subject) and { "reference", "cpu" } or {}) do
    local compiled = tn.jit(function(tensors) return subject:run(tensors) end, { backend = backend })
    subject:compare(compiled(subject.tensors), subject.expected)
  end
end

---@type { name: string, run: fun(subject: tenon.Subject) }[]
return {
  { name = "eager", run = check_eager },
  { name = "mutation", run = check_mutation },
  { name = "aliasing", run = check_aliasing },
  { name = "repeatability", run = check_repeatable },
  { name = "strides", run = check_strides },
  { name = "out variant", run = check_out },
  { name = "in-place variant", run = check_in_place },
  { name = "meta", run = check_meta },
  { name = "lower", run = check_lower },
  { name = "vjp", run = gradients.check_vjp },
  { name = "jvp", run = gradients.check_jvp },
  { name = "batch (vmap)", run = check_batch },
  { name = "jit", run = check_jit },
}
