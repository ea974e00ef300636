local program = require("spec.support.program")

-- What Linux or glibc has and POSIX does not, as far as a program like this one is tempted by it.
local ONLY_LINUX = table.concat({
  '"/(proc|sys)/',
  "<(linux/|sys/(xattr|prctl|random|auxv|epoll|eventfd|inotify|syscall|sendfile)|malloc.h|endian.h|execinfo.h)",
  "\\b(O_TMPFILE|MADV_[A-Z]+|MAP_(NORESERVE|POPULATE|HUGETLB)|CLOCK_[A-Z]+_(RAW|COARSE)|RTLD_DEEPBIND)\\b",
  "\\b(madvise|mremap|memfd_create|sched_[gs]etaffinity|fopencookie|syscall|e(uid)?access|mempcpy|memrchr)\\(",
  "\\b(strchrnul|secure_getenv|dlinfo|dl_iterate_phdr|gettid|pthread_[a-z_]+_np)\\(",
}, "|")

describe("what only Linux has", function()
  it(
    "is named in one file",
    function()
      assert.equal("src/core/linux.c\n", (program.shell("grep -rlE " .. program.quote(ONLY_LINUX) .. " src lua ops")))
    end
  )
end)
