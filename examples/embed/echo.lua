-- The effect that audio.c runs. Change it while that is running.
local tn = require("tenon")

local FEEDBACK = 0.5

-- `line` holds the latest output, oldest first. It is the host's tensor, so the echo rings on across a reload.
tn.Library("audio"):op("process(Tensor block, Tensor(a!) line) -> Tensor", function(block, line)
  local oldest, rest = line:narrow(0, 0, #block), line:narrow(0, #block, #line - #block)
  local output = block + oldest * FEEDBACK
  line:copy_(tn.cat({ rest, output }))
  return output
end)
