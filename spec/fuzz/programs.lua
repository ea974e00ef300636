-- The choices that make a valid program of the kernel IR. The targets must do what the interpreter of the IR does.
local agree = require("spec.support.ir_agreement")
local random_ir = require("spec.support.random_ir")
local tn = require("tenon")

local function run(input)
  local used, threads = 0, tn.get_num_threads()
  local function draw(count)
    used = used + 1
    return (input:byte(used) or 0) % count + 1
  end
  tn.set_num_threads(1)
  agree(random_ir(draw))
  tn.set_num_threads(threads)
end

local seeds = {}
for seed = 1, 8 do
  local function byte(at) return string.char((at * at * seed * 2654435761 >> 16) % 256) end
  seeds[seed] = (" "):rep(400):gsub("().", byte)
end

return { run = run, seeds = seeds, words = { "\0", "\1", "\2", "\3" }, short_runs = 20 }
