-- An op library. The same file loads in the `tenon` program, in a C host and in Python.
local tn = require("tenon")
local lib = tn.Library("mine")

lib:op(
  "swiglu(Tensor gate, Tensor up) -> Tensor",
  function(gate, up) return gate * gate:sigmoid() * up end,
  { fuse = true, doc = "A gated activation: `up` times the SiLU of `gate`." }
)
