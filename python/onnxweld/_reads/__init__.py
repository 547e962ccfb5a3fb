"""What a function reads from outside its arguments while it is traced, so that no trace goes stale.

`ow.jit` and `onnxweld.torch.Module` both `observe` the function with a `Recorder`. It runs as ever, on the real
objects. Beside it, a `Follower` takes each bytecode instruction of the user's code, on a shadow of the interpreter's
stack. That tells which variable, attribute or item each instruction reads, and the recorder writes the same read into
a `Program`. The extension runs that program before each later call (`bindings/guards.h`).

Each value that is read gets a *slot* in the program, and a guard: a number must stay equal, an array must keep its
dtype and shape, and an object its type. Then it depends on what the value is used for:

- An array that goes to the tracer is *taken*: it becomes a hidden input, and its elements are free to change.
- Plain numpy on such an array, as in `w / w.sum()`, becomes a step of the program, whose result can be taken in turn.
- Any other value that goes where it cannot be followed *escapes*: all that it holds is guarded, and arrays are
  *pinned* to their elements. An unknown instruction lets the whole stack escape, so what is not understood costs
  traces, and never gives a stale result.

The recorder may also have one instruction load a *stand-in*, as for `np.zeros` or `len`, which cannot be overloaded.
"""

from onnxweld._reads.kinds import memory_of as memory_of
from onnxweld._reads.observer import observe as observe
from onnxweld._reads.recorder import Recorder as Recorder
from onnxweld._reads.stand_ins import Proxy as Proxy
from onnxweld._reads.stand_ins import unwrapped as unwrapped
