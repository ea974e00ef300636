local expect = require("spec.support.expect")
local program = require("spec.support.program")
local tn = require("tenon")

local peer = require("dlpack_peer")

local INT, UINT, FLOAT = 0, 1, 2

local function floats(fields)
  fields.bytes, fields.code, fields.bits = string.pack("<ffffff", 0, 1, 2, 3, 4, 5), FLOAT, 32
  return peer.offer(fields)
end

describe("DLPack", function()
  it("shares memory in both forms, and consumes a capsule once", function()
    for _, options in ipairs({ {}, { legacy = true } }) do
      local x = tn.arange(6):reshape(2, 3)
      local capsule = tn.to_dlpack(x[":, ::-2"], options)
      tn.from_dlpack(capsule):add_(10)
      expect.equal(x, { 10, 1, 12, 13, 4, 15 })
      expect.raises(function() tn.from_dlpack(capsule) end, "at most once")
    end
    expect.raises(function() tn.from_dlpack(io.stdout) end, "capsule")
  end)

  it("round-trips every dtype, and empty and 0-d tensors", function()
    for _, dtype in ipairs({ "bool", "uint16", "int64", "bfloat16", "float8_e4m3fnuz", "float8_e5m2", "complex128" }) do
      for _, shape in ipairs({ {}, { 0, 4 }, { 3, 1 } }) do
        local x = tn.ones(shape, { dtype = dtype })
        expect.equal(tn.from_dlpack(tn.to_dlpack(x)), x, dtype)
      end
    end
  end)

  it("exports what another library can read and release on its own thread", function()
    collectgarbage()
    local before, x = tn.memory().live, tn.full({ 50, 40 }, 7, { dtype = "uint8" }):frozen()
    local view = x.T
    local capsule = tn.to_dlpack(view, { take_ownership = true })
    x:free()
    assert.is_true(view:is_deleted())
    assert.same({ 1, 1, UINT, 8, { 1, 40 }, 7 }, { peer.take(capsule) })
    collectgarbage()
    assert.equal(before, tn.memory().live)
    expect.raises(function() tn.to_dlpack(tn.ones(1):frozen(), { legacy = true }) end, "read-only")
  end)

  it("imports any strides, offset and read-only flag, and calls the deleter once", function()
    collectgarbage()
    local before = peer.deletions()
    expect.equal(tn.from_dlpack(floats({ shape = { 2, 3 }, major = 0 })), { 0, 1, 2, 3, 4, 5 }, "float32")
    expect.equal(tn.from_dlpack(floats({ shape = { 2, 2 }, strides = { 0, -2 }, byte_offset = 16 })), { 4, 2, 4, 2 })
    expect.shape(tn.from_dlpack(peer.offer({ shape = { 0, 2 }, code = INT, bits = 8 })), { 0, 2 })
    expect.raises(function() tn.from_dlpack(floats({ shape = { 6 }, flags = 1 })):zero_() end, "read-only")
    floats({ shape = { 6 } })
    collectgarbage()
    assert.equal(before + 5, peer.deletions())
  end)

  it("widens 4-bit integers", function()
    expect.equal(
      tn.from_dlpack(peer.offer({ bytes = "\xF1\x08", code = INT, bits = 4, shape = { 3 } })),
      { 1, -1, -8 },
      "int8"
    )
    expect.equal(
      tn.from_dlpack(peer.offer({ bytes = "\xF1\x08", code = UINT, bits = 4, shape = { 2 }, flags = 4 })),
      { 1, 8 }
    )
  end)

  it("takes the pinned memory of CUDA and ROCm, which is the CPU's", function()
    for _, device in ipairs({ 3, 11 }) do
      for _, major in ipairs({ 0, 1 }) do
        expect.equal(tn.from_dlpack(floats({ shape = { 3 }, device = device, major = major })), { 0, 1, 2 })
      end
    end
  end)

  it("builds with the headers of 1.0 and 1.1, where the versioned struct has no typedef", function()
    local folder <close> = program.folder()
    local header = folder:write(
      "version_1.h",
      [[
      #define DLManagedTensorVersioned the_systems_own
      #include <dlpack/dlpack.h>
      #undef DLManagedTensorVersioned
      #ifndef DLPACK_MAJOR_VERSION
      #define DLPACK_MAJOR_VERSION 1
      typedef struct { uint32_t major, minor; } DLPackVersion;
      #endif
      struct DLManagedTensorVersioned {
        DLPackVersion version;
        void *manager_ctx;
        void (*deleter)(struct DLManagedTensorVersioned *self);
        uint64_t flags;
        DLTensor dl_tensor;
      };]]
    )
    local command = "cc -fsyntax-only -D_GNU_SOURCE -Isrc $(pkg-config --cflags lua5.4) -include %s $(%s)"
    local sources = "grep -rl --include=*.c --exclude-dir=python DLManagedTensorVersioned src"
    assert.same({ "", 0 }, { program.shell(command:format(header, sources)) })
  end)

  it("names what it cannot take", function()
    expect.raises(function() tn.from_dlpack(floats({ shape = { 6 }, device = 10 })) end, "ROCm")
    expect.raises(function() tn.from_dlpack(floats({ shape = { 6 }, major = 2 })) end, "version 2")
    expect.raises(function() tn.from_dlpack(floats({ shape = { 3 }, lanes = 2 })) end, "2 lanes")
    expect.raises(function() tn.from_dlpack(floats({ shape = { -1 } })) end, "negative")
    expect.raises(function() tn.from_dlpack(peer.offer({ shape = { 1 }, code = INT, bits = 8 })) end, "NULL")
  end)

  it("sees that two imports overlap", function()
    local x = tn.arange(100)
    local first, second = tn.from_dlpack(tn.to_dlpack(x["1:"])), tn.from_dlpack(tn.to_dlpack(x[":-1"]))
    first:add_(second)
    expect.equal(x["1:"], tn.arange(1, 199, 2))
  end)
end)
