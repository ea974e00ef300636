-- The parts of an exported program's JSON that the loader reads, as torch/_export/serde/schema.py declares them. A
-- document is checked against these once, so the other modules can trust its types.
local core = require("tenon.core")
local json = require("tenon.util.json")

--- Gives nothing if the value fits. Otherwise it gives what is wrong, and then where in the value that is.
---@alias tenon.pt2.Type fun(value: any): string?, string?

local schema = { VERSION = 8, STRIDED = 7 }

schema.DTYPES = {
  "uint8",
  "int8",
  "int16",
  "int32",
  "int64",
  "float16",
  "float32",
  "float64",
  [10] = "complex64",
  [11] = "complex128",
  [12] = "bool",
  [13] = "bfloat16",
  [28] = "uint16",
  [29] = "float8_e4m3fn",
  [30] = "float8_e5m2",
  [31] = "float8_e4m3fnuz",
  [32] = "float8_e5m2fnuz",
  [34] = "uint32",
  [35] = "uint64",
}

schema.MEMORY_FORMATS = { "contiguous_format", "channels_last", "channels_last_3d", "preserve_format" }

--- The floats that JSON has no numerals for.
schema.SPECIAL_FLOATS = { Infinity = math.huge, ["-Infinity"] = -math.huge, NaN = math.abs(0 / 0) }

---@param what string
---@param fits fun(value: any): any
---@return tenon.pt2.Type
local function simple(what, fits)
  return function(value)
    if not fits(value) then return "is not " .. what, "" end
  end
end

local ANY = simple("anything", function() return true end)
local BOOL = simple("true or false", function(value) return type(value) == "boolean" end)
local STRING = simple("a string", function(value) return type(value) == "string" end)
local INT = simple("an integer", function(value) return math.type(value) == "integer" end)
local FLOAT = simple("a number", function(value) return math.type(value) or schema.SPECIAL_FLOATS[value] end)

---@param item tenon.pt2.Type
---@return tenon.pt2.Type
local function optional(item)
  return function(value)
    if value ~= nil then return item(value) end
  end
end

---@param item tenon.pt2.Type
---@return tenon.pt2.Type
local function list(item)
  return function(value)
    if getmetatable(value) ~= json.ARRAY then return "is not a list", "" end
    for i = 1, #value do
      local problem, place = item(value[i])
      if problem then return problem, ("[%d]%s"):format(i - 1, place) end
    end
  end
end

---@param item tenon.pt2.Type
---@return tenon.pt2.Type
local function map(item)
  return function(value)
    if getmetatable(value) ~= json.OBJECT then return "is not an object", "" end
    for key, field in pairs(value) do
      local problem, place = STRING(key)
      if not problem then
        problem, place = item(field)
      end
      if problem then return problem, (".%s%s"):format(key, place) end
    end
  end
end

--- Fields that are null are taken out. Those that are not named here are passed over.
---@param fields table<string, tenon.pt2.Type>
---@return tenon.pt2.Type
local function record(fields)
  return function(value)
    if getmetatable(value) ~= json.OBJECT then return value == nil and "is missing" or "is not an object", "" end
    for key, field in pairs(fields) do
      if value[key] == core.none then value[key] = nil end
      local problem, place = field(value[key])
      if problem then return problem, "." .. key .. place end
    end
  end
end

--- An object with one key. A key that is not named here passes, so that its reader can say that it is not supported.
---@param cases table<string, tenon.pt2.Type>
---@return tenon.pt2.Type
local function union(cases)
  return function(value)
    local key = getmetatable(value) == json.OBJECT and next(value)
    if type(key) ~= "string" or next(value, key) ~= nil then return "is not an object with one key", "" end
    local problem, place = (cases[key] or ANY)(value[key])
    if problem then return problem, "." .. key .. place end
  end
end

local NAMED = record({ name = STRING })
local SYM_INT = union({
  as_int = INT,
  as_expr = record({ expr_str = STRING, hint = optional(union({ as_int = INT })) }),
})
local TENSOR_META =
  record({ dtype = INT, sizes = list(SYM_INT), strides = list(SYM_INT), storage_offset = SYM_INT, layout = INT })

local GRAPH
local SYM_ARGUMENT = union({ as_name = STRING, as_int = INT, as_float = FLOAT, as_bool = BOOL })
local OPTIONAL_TENSOR = union({ as_tensor = NAMED })
local ARGUMENT = union({
  as_tensor = NAMED,
  as_tensors = list(NAMED),
  as_optional_tensor = OPTIONAL_TENSOR,
  as_optional_tensors = list(OPTIONAL_TENSOR),
  as_name = STRING,
  as_int = INT,
  as_ints = list(INT),
  as_float = FLOAT,
  as_floats = list(FLOAT),
  as_bool = BOOL,
  as_bools = list(BOOL),
  as_string = STRING,
  as_strings = list(STRING),
  as_sym_int = SYM_ARGUMENT,
  as_sym_ints = list(SYM_ARGUMENT),
  as_sym_float = SYM_ARGUMENT,
  as_sym_floats = list(SYM_ARGUMENT),
  as_sym_bool = SYM_ARGUMENT,
  as_sym_bools = list(SYM_ARGUMENT),
  as_complex = record({ real = FLOAT, imag = FLOAT }),
  as_scalar_type = INT,
  as_memory_format = INT,
  as_layout = INT,
  as_graph = record({ graph = function(value) return GRAPH(value) end }),
})

GRAPH = record({
  inputs = list(ARGUMENT),
  outputs = list(ARGUMENT),
  nodes = list(record({
    target = STRING,
    inputs = list(record({ name = STRING, arg = ARGUMENT })),
    outputs = list(ARGUMENT),
  })),
  tensor_values = map(TENSOR_META),
  sym_int_values = map(SYM_INT),
})

local SIGNATURE = record({
  input_specs = list(union({
    parameter = record({ parameter_name = STRING }),
    buffer = record({ buffer_name = STRING }),
    tensor_constant = record({ tensor_constant_name = STRING }),
  })),
  output_specs = list(union({
    buffer_mutation = record({ buffer_name = STRING }),
    parameter_mutation = record({ parameter_name = STRING }),
    user_input_mutation = record({ user_input_name = STRING }),
  })),
})

local CALL = record({ in_spec = STRING, out_spec = STRING, forward_arg_names = optional(list(STRING)) })

schema.VERSIONED = record({ schema_version = record({ major = INT, minor = INT }) })

schema.PROGRAM = record({
  graph_module = record({
    graph = GRAPH,
    signature = SIGNATURE,
    module_call_graph = list(record({ signature = optional(CALL) })),
    treespec_namedtuple_fields = optional(map(record({ field_names = list(STRING) }))),
  }),
  range_constraints = map(record({ min_val = optional(INT), max_val = optional(INT) })),
  guards_code = optional(list(STRING)),
})

schema.PAYLOADS =
  record({ config = map(record({ path_name = STRING, use_pickle = BOOL, tensor_meta = optional(TENSOR_META) })) })

--- A node of the tree that says how arguments or results are nested.
---@type tenon.pt2.Type
local TREE
TREE = record({ type = optional(STRING), children_spec = list(function(value) return TREE(value) end) })
schema.TREE = TREE

---@param value any
---@param expected tenon.pt2.Type
---@param what string
---@param fail tenon.Fail
function schema.check(value, expected, what, fail)
  local problem, place = expected(value)
  if not problem then return end
  fail("%s is damaged: %s %s", what, place == "" and "it" or assert(place):gsub("^%.", ""), problem)
end

---@param code integer
---@param fail tenon.Fail
---@return string
function schema.dtype(code, fail) return schema.DTYPES[code] or fail("it uses the dtype %d, which Tenon lacks", code) end

return schema
