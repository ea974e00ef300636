-- The files of exported programs: how their weights are held, and what may be wrong with them.
local expect = require("spec.support.expect")
local exported = require("spec.support.exported")
local program = require("spec.support.program")
local samples = require("spec.support.file_samples")
local tn = require("tenon")

local function decoded(text) return (exported.json.decode(text)) end

local function bytes_of(path)
  local file <close> = assert(io.open(path, "rb"))
  return file:read("a")
end

describe("the weights of an exported program", function()
  local COUNT = 1 << 17
  local large = tn.arange(COUNT):float()

  --- The first bias becomes the end of a storage that is large enough to be mapped.
  local function with_large_storage(folder)
    return exported.edited(folder, "perceptron", function(_, weights, members)
      members["data/weights/" .. weights["0.bias"].path_name] = large:tobytes()
      weights["0.bias"].tensor_meta.storage_offset.as_int = COUNT - 5
    end)
  end

  it("are the same whether they are read or mapped", function()
    local folder <close> = program.folder()
    local path = with_large_storage(folder)
    for _, options in ipairs({ {}, { mmap = false }, { mmap = true } }) do
      local bias = tn.load(path, options).weights["0.bias"]
      expect.equal(bias, large["-5:"])
      expect.raises(function() bias:zero_() end, "read-only")
    end
  end)

  it("are mapped from a copy, and so outlast a new export to the same path", function()
    local folder <close> = program.folder()
    local path = with_large_storage(folder)
    local function mapped_copies() return select(2, bytes_of("/proc/self/maps"):gsub("/#%d+ %(deleted%)", "")) end
    collectgarbage()
    collectgarbage()
    local before, weights = mapped_copies(), tn.load(path).weights
    assert.equal(before + 1, mapped_copies())
    folder:write("perceptron.pt2", "")
    expect.equal(weights["0.bias"], large["-5:"])
  end)

  it("are read if there is no room for a private copy, and leave no file behind", function()
    local folder <close> = program.folder()
    local script = ("print(tn.load(%q).weights['0.bias']:get(-1))"):format(with_large_storage(folder))
    for _, prefix in ipairs({ "TMPDIR=" .. folder.path, "TMPDIR=" .. folder.path .. "/absent", "ulimit -f 64;" }) do
      assert.equal(COUNT - 1, tonumber((program.run({ "-e", script, prefix = prefix }))))
    end
    assert.equal("perceptron.pt2\n", folder:list())
  end)
end)

describe("a damaged exported program", function()
  it("is refused if it is cut short, or if a byte has changed", function()
    local folder <close> = program.folder()
    local bytes, members = bytes_of(exported.path("perceptron")), exported.members("perceptron")
    for _, length in ipairs({ 100, #bytes // 2, #bytes - 1 }) do
      expect.raises(function() tn.load(folder:write("cut.pt2", bytes:sub(1, length))) end, "truncated")
    end
    for _, name in ipairs({ "data/weights/weight_0", exported.PROGRAM }) do
      local at = bytes:find(members[name], 1, true)
      local path = folder:write("changed.pt2", bytes:sub(1, at) .. "?" .. bytes:sub(at + 2))
      expect.raises(function() tn.load(path) end, name, "the checksum does not match")
    end
  end)

  it("is told from what an old PyTorch wrote", function()
    local folder <close> = program.folder()
    local path = folder:write("old.pt2", samples.zip({ "serialized_exported_program.json", "{}" }))
    expect.raises(function() tn.load(path) end, "export it again")
  end)

  local function nodes(document) return document.graph_module.graph.nodes end
  local function call(document) return document.graph_module.module_call_graph[1].signature end
  local function guard(text)
    return function(document) document.guards_code[1] = text end
  end

  for message, change in pairs({
    ["the version 93.20"] = function(document) document.schema_version.major = 93 end,
    ["graph_module.graph.nodes[1].target is not a string"] = function(document) nodes(document)[2].target = 5 end,
    ["uses 'linear' before defining it"] = function(document) table.remove(nodes(document), 1) end,
    ["not defined: prims::convert"] = function(document) nodes(document)[2].target = "torch.ops.prims.convert.default" end,
    ["not defined: os.system"] = function(document) nodes(document)[2].target = "os.system" end,
    ["does not give aten::relu the argument 'self'"] = function(document) table.remove(nodes(document)[2].inputs) end,
    ["takes 0 results from aten::relu"] = function(document) table.remove(nodes(document)[2].outputs) end,
    ["the kind as_custom_obj"] = function(document) nodes(document)[2].inputs[1].arg = { as_custom_obj = 1 } end,
    ["does not match the inputs"] = function(document) table.remove(document.graph_module.signature.input_specs) end,
    ["in_spec has the unknown version"] = function(document) call(document).in_spec = "[2, {}]" end,
    ["do not match its graph"] = function(document)
      call(document).out_spec = '[1, {"type": "builtins.list", "children_spec": []}]'
    end,
    ["the function __import__ is unknown"] = guard("__import__(1)"),
    ["malformed at column 4"] = guard("1 +"),
    ["more than 5000 terms"] = guard(("("):rep(1e5)),
    ["reads something other than the sizes"] = guard("L['input'].free()"),
    ["'0.bias' is pickled"] = function(_, weights) weights["0.bias"].use_pickle = true end,
    ["no data for '0.bias'"] = function(_, weights) weights["0.bias"] = nil end,
    ["no member 'data/weights/../x'"] = function(_, weights) weights["0.bias"].path_name = "../x" end,
    ["the dtype 9, which Tenon lacks"] = function(_, weights) weights["0.bias"].tensor_meta.dtype = 9 end,
    ["'0.bias' reaches past the end"] = function(_, weights) weights["0.bias"].tensor_meta.storage_offset.as_int = 1 end,
    ["'2.bias' reaches past the end"] = function(_, weights)
      weights["2.bias"].tensor_meta.strides[1].as_int = math.maxinteger
    end,
    ["no tensor can have the layout"] = function(_, weights)
      weights["0.bias"].tensor_meta.sizes = decoded('[{"as_int": 4611686018427387904}]')
    end,
    ["not JSON"] = function(_, _, members) members[exported.PROGRAM] = "{" end,
    ["little-endian"] = function(_, _, members) members.byteorder = "big" end,
    ["AOTInductor"] = function(_, _, members) members[exported.PROGRAM] = nil end,
  }) do
    it("is refused with: " .. message, function()
      local folder <close> = program.folder()
      local path = exported.edited(folder, "perceptron", change)
      expect.raises(function() tn.load(path) end, "cannot load", message)
    end)
  end

  it("runs if only its pickled sample inputs are damaged, since they are never read", function()
    local folder <close> = program.folder()
    local path = exported.edited(
      folder,
      "perceptron",
      function(_, _, members) members["data/sample_inputs/model.pt"] = "no pickle" end
    )
    local arguments, result = exported.answer("perceptron")
    expect.close(tn.load(path)(arguments), result)
  end)
end)
