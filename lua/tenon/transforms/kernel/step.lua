-- The step by which a plan runs a kernel. It works in the memory of a written operand, unless that is needed later.
local core = require("tenon.core")
local running = require("tenon.transforms.kernel.running")
local tree = require("tenon.util.tree")

---@type tenon.StepKind
local kind = {
  overwrites = function(node) return node.arguments[1].written end,

  plan = function(planner, node)
    local program, values = node.arguments[1], node.arguments[2]
    local views, reads, writes = {}, {}, {}
    for index, value in ipairs(values) do
      if not program.is_written[index] then
        views[index] = planner:view_of(value)
        reads[#reads + 1] = views[index]
      end
    end
    for k, index in ipairs(program.written) do
      local result = node.results[1][k]
      views[index] = planner:result(result, result.meta)
      writes[k] = views[index]
    end
    return { reads = reads, writes = writes, views = views }
  end,

  assemble = function(step, plan, assembler)
    local program, _, scalars = table.unpack(step.node.arguments, 1, 3)
    local strides = tree.map(step.views, function(view) return view.strides end)
    local compiled = running.compiled(program, strides, assembler.kernel_target)
    assembler.anchors[compiled] = true
    core.add_kernel(plan, compiled, tree.map(tree.join(step.writes, step.reads), assembler.meta_of), scalars)
  end,
}

return kind
