-- Whatever tn.save writes, tn.load gives back with no option.
local expect = require("spec.support.expect")
local lists = require("spec.support.lists")
local program = require("spec.support.program")
local tn = require("tenon")

local REAL = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 "
local NARROW = "bfloat16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz "
local NUMPY, SAFETENSORS = lists.words(REAL .. "complex64 complex128"), lists.words(REAL .. NARROW .. "complex64")

-- stylua: ignore
local NAMES = {
  "a", "x y", "é", "2020", "0.5", "1,5", "007", "-1", "1e3", "nan", "NA", "Na", "true", "#", "#1", "# a", "<html>", "{", "sep=;",
  "GGUF", "PK", "a,b", "a;b", "a|b", "a\tb", "a\nb", 'a"b', '"', " a ", "", "a/", "../a", "data.pkl", "xl/a", "a.npy",
}
local NUMBERS = { 0, -0.0, 1, 5, 12, 234, 2020, 2021, 1.5, 0.05, 1.125, 234.5, -7.375, 1e-9, 1e21, 0 / 0, math.huge }

local function pick(list) return list[math.random(#list)] end

local function any_bits(dtype, shape)
  if dtype == "bool" then return tn.rand(shape):gt(0.5) end
  local count = tn.zeros(shape):numel()
  local size = tn.zeros(1, { dtype = dtype }):element_size()
  return tn.randint(0, 256, { count * size + 16 }):byte():view(dtype):narrow(0, 0, count):reshape(shape)
end

local function any_tensor(dtypes)
  local shape = {}
  for i = 1, math.random(0, 4) do
    shape[i] = math.random(0, 4)
  end
  local x = any_bits(pick(dtypes), shape)
  return x.ndim > 1 and math.random(2) == 1 and x:transpose(0, 1) or x
end

local function any_tensors(dtypes)
  local tensors = {}
  for _ = 1, math.random(4) do
    tensors[pick(NAMES)] = any_tensor(dtypes)
  end
  return tensors
end

local function described(value)
  if tn.is_tensor(value) then return { value.dtype, value.shape, value:tobytes() } end
  local descriptions = {}
  for name, tensor in pairs(value) do
    descriptions[name] = described(tensor)
  end
  return descriptions
end

--- Every NaN is written as one word, and a table of text has no dtype but what its numbers need.
local function spelled(matrix)
  local cells = {}
  for i, number in ipairs(matrix:flatten():totable()) do
    number = number == true and 1 or number or 0
    local whole = number ~= 0 and math.tointeger(number)
    cells[i] = number ~= number and "nan" or whole and tostring(whole) or ("%a"):format(number)
  end
  return { matrix.shape, cells }
end

describe("what tn.save writes, tn.load gives back:", function()
  local folder
  before_each(function()
    folder = program.folder()
    math.randomseed(14)
    tn.manual_seed(14)
  end)
  after_each(function() folder:__close() end)

  local function reloaded(name, value, options)
    tn.save(folder.path .. "/" .. name, value, options)
    return tn.load(folder.path .. "/" .. name)
  end

  it("NumPy files", function()
    for _ = 1, 40 do
      local tensor, tensors = any_tensor(NUMPY), any_tensors(NUMPY)
      assert.same(described(tensor), described(reloaded("x.npy", tensor)))
      assert.same(described(tensors), described(reloaded("x.npz", tensors, { compress = math.random(2) == 1 })))
    end
  end)

  it("safetensors, in one file or in shards", function()
    for i = 1, 40 do
      local tensors, options = any_tensors(SAFETENSORS), { metadata = { [pick(NAMES)] = pick(NAMES) } }
      options.shard_bytes = i % 2 == 0 and math.random(200) or nil
      local loaded, metadata = reloaded(i % 2 == 0 and "x.safetensors.index.json" or "x.safetensors", tensors, options)
      assert.same(described(tensors), described(loaded))
      assert.same(options.metadata, metadata)
    end
  end)

  it("PNG images, and JPEG images but for their compression", function()
    for _ = 1, 20 do
      local image = any_bits(pick({ "uint8", "uint16" }), { math.random(9), math.random(9), math.random(4) })
      assert.same(described(image), described(reloaded("x.png", image)))
      local plain = any_bits("uint8", { pick({ 1, 3 }) }):expand(math.random(20), math.random(20), -1)
      local loaded = reloaded("x.jpg", plain, { quality = 100 })
      assert.same({ "uint8", plain.shape }, { loaded.dtype, loaded.shape })
      assert.is_true((loaded:int() - plain:int()):abs():max():item() <= 2)
    end
  end)

  it("arrays that compress past the limit on expansion", function()
    local Input = require("spec.support.internal")("tenon.formats.input")
    local allowance = Input.EXPANSION_ALLOWANCE
    finally(function() Input.EXPANSION_ALLOWANCE = allowance end)
    Input.EXPANSION_ALLOWANCE = 1000
    local black = tn.zeros(600, 600, 3, { dtype = "uint8" })
    assert.same(black.shape, reloaded("x.png", black).shape)
    assert.same(black.shape, reloaded("x.jpg", black).shape)
    assert.same(black.shape, reloaded("x.npz", { a = black, b = black }, { compress = true }).b.shape)
    Input.EXPANSION_ALLOWANCE = 0
    expect.raises(function() tn.load(folder.path .. "/x.png") end, "would expand")
  end)

  it("CSV files, with any separator, decimal mark and names", function()
    local dtypes, rounds, refused = lists.words(REAL .. NARROW), 600, 0
    for round = 1, rounds do
      local shape, names = { math.random(round % 10 == 0 and 0 or 1, 3), math.random(3) }, {}
      local matrix = any_bits(pick(dtypes), shape)
      if round % 4 > 0 then
        local few = tn.tensor({ pick(NUMBERS), pick(NUMBERS), pick(NUMBERS) }, { dtype = "float64" })
        matrix = few:index_select(0, tn.randint(0, 3, { matrix:numel() })):reshape(shape)
      end
      for i = 1, shape[2] do
        names[i] = pick(NAMES)
      end
      local options = { separator = pick({ ",", ";", "\t", "|", " " }) }
      options.decimal = options.separator ~= "," and pick({ ".", "," }) or nil
      options.metadata = (shape[1] == 0 or math.random(2) == 1) and { columns = names } or nil
      local name = pick({ "x.csv", "x.tsv", "x.txt" })
      local is_saved, refusal = pcall(tn.save, folder.path .. "/" .. name, matrix, options)
      if is_saved then
        local text = ("%s holds %q"):format(name, folder:read(name))
        local is_loaded, loaded, metadata = pcall(tn.load, folder.path .. "/" .. name)
        assert(is_loaded, text .. ": " .. tostring(loaded))
        assert.same(spelled(matrix), spelled(loaded), text)
        assert.same(options.metadata, metadata, text)
      else
        assert.matches("could not be read back as a header", refusal)
        refused = refused + 1
      end
    end
    assert.is_true(refused < rounds / 15, "only names that no reader could take for a header may be refused")
  end)
end)

describe("the files that Tenon 0.1 saved", function()
  it("load whole", function()
    for name, saved in pairs(dofile("spec/formats/stored/contents.lua")) do
      local loaded, metadata = tn.load("spec/formats/stored/" .. name)
      if tn.is_tensor(loaded) then
        expect.equal(loaded, saved[1], saved[1].dtype)
        assert.same(saved[1].shape, loaded.shape)
      else
        assert.same(described(saved[1]), described(loaded))
      end
      assert.same(saved[2] and saved[2].metadata or {}, metadata or {})
    end
  end)
end)
