local expect = require("spec.support.expect")
local program = require("spec.support.program")
local tn = require("tenon")

local function file_of(header, data) return string.pack("<s8", header) .. (data or "") end

local function entry(shape, offsets, dtype)
  return ('{"dtype":"%s","shape":%s,"data_offsets":%s}'):format(dtype or "U8", shape, offsets)
end

describe("safetensors files", function()
  it("round-trip tensors of any layout, odd names and metadata, read or mapped", function()
    local folder <close> = program.folder()
    local path = folder.path .. "/model.safetensors"
    local tensors = {
      ['a "b"\n\\é'] = tn.randn(30, 50).T,
      flags = tn.tensor({ true, false, true }),
      scalar = tn.tensor(math.mininteger),
      empty = tn.zeros(3, 0),
      small = tn.randn(101):to("float8_e4m3fn"),
      waves = tn.randn(40):to("complex64"),
    }
    tn.save(path, tensors, { metadata = { note = '{"x": [1]}' } })
    for _, mmap in ipairs({ true, false }) do
      local loaded, metadata = tn.load(path, { mmap = mmap })
      for name, tensor in pairs(tensors) do
        expect.equal(loaded[name], tensor, tensor.dtype)
        loaded[name]:zero_()
      end
      assert.same({ note = '{"x": [1]}' }, metadata)
    end
    assert.equal("model.safetensors\n", folder:list())
  end)

  it("are written as the format says", function()
    local folder <close> = program.folder()
    tn.save(folder.path .. "/x.safetensors", { a = tn.ones(1):byte(), b = tn.tensor(2):short() })
    local header = '{"b":' .. entry("[]", "[0,2]", "I16") .. ',"a":' .. entry("[1]", "[2,3]") .. "}"
    assert.equal(file_of(header .. (" "):rep(-#header % 8), "\2\0\1"), folder:read("x.safetensors"))
  end)

  it("that are damaged or are something else get an error with the cause", function()
    local folder <close> = program.folder()
    for contents, cause in pairs({
      [""] = "empty",
      ["abc"] = "truncated",
      ["version https://git-lfs.github.com/spec/v1\n"] = "Git LFS",
      ["\n<!DOCTYPE html><html>"] = "HTML",
      [string.pack("<i8", 500) .. "{}"] = "truncated",
      [file_of("[]")] = "not a JSON object",
      [file_of('{"a":')] = "not a JSON object",
      [file_of(("["):rep(100000))] = "nested",
      [file_of("{}", "x")] = "after its last tensor",
      [file_of('{"a":' .. entry("[1000000000000]", "[0,1000000000000]") .. "}")] = "truncated",
      [file_of('{"a":' .. entry("[4294967296,4294967296]", "[0,0]") .. "}")] = "too large",
      [file_of('{"a":' .. entry("[-1]", "[0,0]") .. "}")] = "shape",
      [file_of('{"a":' .. entry("[2]", "[0,1]") .. "}", "x")] = "needs 2 bytes",
      [file_of('{"a":' .. entry("[1]", "[1,2]") .. "}", "xy")] = "does not start",
      [file_of('{"a":' .. entry("[2]", "[0,1]", "F4") .. "}", "x")] = "F4",
      [file_of('{"__metadata__":{"a":1}}')] = "metadata",
    }) do
      local path = folder:write("bad.safetensors", contents)
      expect.raises(function() tn.load(path) end, path, cause)
    end
    expect.raises(function() tn.load(folder.path .. "/none") end, "No such file")
    expect.raises(function() tn.load(folder.path) end, "not a regular file")
  end)

  it("stay whole when saving over them fails", function()
    local folder <close> = program.folder()
    local path = folder:write("old.safetensors", "old")
    expect.raises(function() tn.save(path, { z = tn.ones(1):to("complex128") }) end, "complex128")
    expect.raises(function() tn.save(path, { x = tn.ones(1, { device = "meta" }) }) end, "meta")
    expect.raises(function() tn.save(path, tn.ones(1)) end, "table of tensors")
    local output =
      program.run({ "-e", ("tn.save(%q, { x = tn.ones(9999) })"):format(path), prefix = "trap '' XFSZ; ulimit -f 1;" })
    assert.matches("cannot save .*too large", output)
    assert.same({ "old", "old.safetensors\n" }, { folder:read("old.safetensors"), folder:list() })
  end)
end)
