-- Builds the audio plug-in against an installed Tenon, and has real hosts play through it.
local program = require("spec.support.program")
local support = require("spec.install.support")

local RATE, CUTOFF, RESONANCE = 48000, 800, 2
local RAW = ("-t f32 -r %d -c 1"):format(RATE)
local PLUGIN = ("./tenon_filter.so tenon_filter %d %d"):format(CUTOFF, RESONANCE)

--- Gives noise, and what the low-pass filter of the Audio EQ Cookbook makes of it, in direct form I.
local function noise_and_response(count)
  local angle = 2 * math.pi * CUTOFF / RATE
  local cosine, alpha = math.cos(angle), math.sin(angle) / (2 * RESONANCE)
  local x, y = { [-1] = 0, [0] = 0 }, { [-1] = 0, [0] = 0 }
  math.randomseed(1)
  for i = 1, count do
    x[i] = math.random(-8000, 8000) / 32768
    local driven = (1 - cosine) / 2 * (x[i] + 2 * x[i - 1] + x[i - 2])
    y[i] = (driven + 2 * cosine * y[i - 1] - (1 - alpha) * y[i - 2]) / (1 + alpha)
  end
  return x, y
end

local function packed(samples, first, last)
  return string.pack(("f"):rep(last - first + 1), table.unpack(samples, first, last))
end

local function unpacked(bytes) return { string.unpack(("f"):rep(#bytes // 4), bytes) }, #bytes // 4 end

describe("the audio plug-in", function()
  local folder, user, effect

  setup(function()
    folder, effect = program.folder(), support.read("examples/ladspa/filter.lua")
    support.run(support.make .. " install PREFIX=%s && cp examples/ladspa/* %s", folder.path, folder.path)
    user = support.user_of(folder.path, folder.path)
    user(support.compile("-shared -fPIC plugin.c $(pkg-config --cflags --libs tenon) -pthread -o tenon_filter.so"))
  end)
  teardown(function() folder:__close() end)

  it("filters a file in applyplugin", function()
    local count = 5003
    local noise, wanted = noise_and_response(count)
    folder:write("in.raw", packed(noise, 1, count))
    user("sox -D " .. RAW .. " in.raw -b 16 -e signed in.wav")
    user("TENON_EFFECT=filter.lua applyplugin in.wav out.wav " .. PLUGIN .. " && sox out.wav -t f32 out.raw")
    local heard, length = unpacked(folder:read("out.raw"))
    assert.equal(count, length)
    for i = 1, count do
      assert.near(wanted[i], heard[i], 2 / 32768)
    end
  end)

  it("says why it cannot start", function()
    local play = "sox -n -n synth 0.01 ladspa " .. PLUGIN .. " 2>&1 || true"
    assert.matches("set TENON_EFFECT", user("env -u TENON_EFFECT " .. play))
    folder:write("wide.lua", (effect:gsub("(return effect%.biquad%b())", "%1:double()")))
    assert.matches("must give a float32 block", user("TENON_EFFECT=wide.lua " .. play))
  end)

  it("plays on in sox through a broken edit, and follows a good one with its state kept", function()
    local part, seen = 20000, 0
    local noise, wanted = noise_and_response(4 * part)
    folder:write("live.lua", effect)
    folder:write("heard.raw", "")
    folder:write("log", "")
    -- Blocks of 250 samples are no multiple of the plug-in's own.
    local command = "cd %s && TENON_EFFECT=live.lua sox --buffer 250 %s - -t f32 - ladspa %s >> heard.raw 2>> log"
    local stream <close> = assert(io.popen(command:format(program.quote(folder.path), RAW, PLUGIN), "w"))
    local function wait_until(is_done)
      for _ = 1, 600 do
        if is_done() then return end
        program.shell("sleep 0.05")
      end
      error("sox stalled after:\n" .. folder:read("log"), 2)
    end
    local function play(k)
      assert(stream:write(packed(noise, (k - 1) * part + 1, k * part)):flush())
      wait_until(function() return #folder:read("heard.raw") > 4 * (k - 0.5) * part end)
    end
    local function wait_for(pattern)
      wait_until(function() return folder:read("log"):find(pattern, seen + 1) end)
      seen = select(2, folder:read("log"):find(pattern, seen + 1))
    end
    local function edit(from, to)
      assert(os.rename(folder:write("edited", (effect:gsub(from, to))), folder.path .. "/live.lua"))
    end

    play(1)
    edit("y:set%(i, output%)", "y:set(i, #{ output })")
    wait_for("kept the old effect: [^\n]*live%.lua:%d+: [^\n]*cannot make a table")
    play(2)
    edit("y:set%(i, output%)", "y:set(i, -output)")
    wait_for("reloaded")
    play(3)
    -- This one fails on noise, though not on the silence that it is tried on.
    edit("y:set%(i, output%)", "y:set(i, output) tn.check(input == 0, 'too loud')")
    wait_for("reloaded")
    play(4)
    wait_for("silenced a block: [^\n]*too loud")
    assert.is_true((stream:close()))

    -- Every sample is the filter's own times the gain of the version that was playing, so no state was lost.
    local heard, length = unpacked(folder:read("heard.raw"))
    local gains, version, starts = { 1, -1, 0 }, 1, {}
    assert.equal(4 * part, length)
    for i = 1, length do
      if math.abs(heard[i] - gains[version] * wanted[i]) > 1e-6 then
        version = version + 1
        starts[version] = i
        assert.near(assert(gains[version], "a sample is wrong") * wanted[i], heard[i], 1e-6)
      end
    end
    assert.is_true(starts[2] > 1.5 * part and starts[3] > 2.5 * part)
  end)
end)
