-- The public module, `tn`. Whatever a short script may not need loads on first use.
local constructors = require("tenon.tensor.constructors")
local core = require("tenon.core")
local errors = require("tenon.util.errors")
local journal = require("tenon.util.journal")
local methods = require("tenon.tensor.methods")
local namespaces = require("tenon.registry.namespaces")
local registry = require("tenon.registry")

---@class tenon
---@field [string] any The `aten` ops, the dtypes, and the functions in LAZY.
local tn = {
  tensor = constructors.tensor,
  frombytes = constructors.frombytes,
  ops = namespaces.ops,
  op_names = namespaces.op_names,
  find_op = namespaces.find_op,
  check = errors.check,
  none = core.none,
  cnumber = core.cnumber,
  is_tensor = core.is_tensor,
  result_type = core.result_type,
  promote_types = core.promote_types,
  memory = core.memory,
  info = core.info,
  clock = core.clock,
  get_num_threads = core.get_num_threads,
  set_num_threads = core.set_num_threads,
  get_default_dtype = core.get_default_dtype,
  set_default_dtype = core.set_default_dtype,
  Generator = core.Generator,
  default_generator = core.default_generator,
  from_dlpack = core.from_dlpack,
}

--- For each name, its module, and its field there unless it is the module itself. A strict one raises on unknown names.
local LAZY = {
  describe_op = { "tenon.registry.describing" },
  Library = { "tenon.registry.library", "new" },
  load_library = { "tenon.host", "load_plugin" },
  eval_shape = { "tenon.transforms.recording", "eval_shape" },
  graph = { "tenon.transforms.recording", "graph" },
  grad = { "tenon.transforms.autodiff.reverse", "grad" },
  value_and_grad = { "tenon.transforms.autodiff.reverse", "value_and_grad" },
  vjp = { "tenon.transforms.autodiff.reverse", "vjp" },
  jvp = { "tenon.transforms.autodiff.forward", "jvp" },
  vmap = { "tenon.transforms.vmap", "vmap" },
  jit = { "tenon.transforms.jit", "jit" },
  kernel = { "tenon.transforms.kernel", "kernel" },
  parallel = { "tenon.transforms.kernel", "parallel" },
  scratch = { "tenon.transforms.kernel", "scratch" },
  cond = { "tenon.transforms.control", "cond" },
  while_loop = { "tenon.transforms.control", "while_loop" },
  fori_loop = { "tenon.transforms.control", "fori_loop" },
  foreach_loop = { "tenon.transforms.control", "foreach_loop" },
  scan = { "tenon.transforms.control", "scan" },
  backend = { "tenon.backends", "backend" },
  register_backend = { "tenon.backends", "register_backend" },
  set_default_backend = { "tenon.backends", "set_default_backend" },
  types = { "tenon.backends.types", "constructors" },
  metadata = { "tenon.dispatch.metadata", "scope" },
  with_metadata = { "tenon.dispatch.labelled" },
  tag = { "tenon.dispatch.metadata", "tag" },
  devices = { "tenon.devices", "list" },
  synchronize = { "tenon.devices", "synchronize" },
  tree = { "tenon.util.named_tree", "public", is_strict = true },
  optim = { "tenon.optim", is_strict = true },
  profile = { "tenon.transforms.profile" },
  opcheck = { "tenon.opcheck" },
  show = { "tenon.drawing.show" },
  plot = { "tenon.drawing.plot" },
  hist = { "tenon.drawing.hist" },
  load = { "tenon.formats", "load" },
  save = { "tenon.formats", "save" },
}

function registry.fuse(...) return require("tenon.transforms.jit").fuse(...) end

for name, traits in pairs(core.dtypes) do
  tn[name] = traits.name
end

function core.hooks.run_device_form(...) require("tenon.devices").run_form(...) end
function core.hooks.compile_device_program(...) return require("tenon.devices").compile_program(...) end

---@param seed integer
---@return tenon.Generator
function tn.manual_seed(seed) return core.default_generator:manual_seed(seed) end

---@param x tenon.Tensor
---@param options { take_ownership: boolean?, legacy: boolean?, stream: integer? }?
---@return userdata capsule
function tn.to_dlpack(x, options)
  options = errors.options(options, { take_ownership = "boolean", legacy = "boolean", stream = "number" }, "to_dlpack")
  if not core.is_tensor(x) then errors.raise("to_dlpack needs a tensor, not %s", core.describe(x)) end
  local capsule = core.to_dlpack(core.is_weak(x) and core.hooks.materialize(x) or x, not options.legacy, options.stream)
  if options.take_ownership then x:free() end
  return capsule
end

--- Adds or overrides `tn.name` and `x:name`, and gives the `tn.name` that there was.
---@param name string
---@param f function
---@return any
function tn.register_function(name, f)
  if type(name) ~= "string" or not name:find("^[%a_][%w_]*$") then
    errors.raise("register_function needs an identifier, not %s", core.describe(name))
  end
  errors.check_callable(f, "register_function")
  local previous = (rawget(tn, name) or LAZY[name] or namespaces.find("aten", name)) and tn[name]
  if previous and not errors.is_callable(previous) then
    errors.raise("'%s' is not a function, so it cannot be overridden", name)
  end
  local method = methods.register(name, f)
  journal.set(tn, name, f)
  namespaces.note_change()
  core.invalidate_compiled()
  return previous or method
end

--- The set of names that `tn` has, loaded or not.
---@return table<string, boolean>
local function public_names()
  local known = namespaces.names("aten")
  for _, names in ipairs({ tn, LAZY }) do
    for key in next, names do
      if type(key) == "string" then known[key] = true end
    end
  end
  return known
end

---@param name any
---@return any
local function find(name)
  local place = LAZY[name]
  if place then
    local found = place[2] and require(place[1])[place[2]] or require(place[1])
    return place.is_strict and errors.strict(found, "tn." .. name) or found
  end
  local op = type(name) == "string" and namespaces.find("aten", name)
  if op then return op end
  errors.raise("there is no function or op tn.%s%s", name, namespaces.suggestion(name, public_names()))
end

return setmetatable(tn, {
  __name = "tenon",
  __names = public_names,
  __index = function(_, name)
    rawset(tn, name, find(name))
    return rawget(tn, name)
  end,
})
