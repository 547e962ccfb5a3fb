"""numpy, as the Array API standard has it, for functions that `onnxweld.jit` traces.

Outside a trace, each function computes at once on the engine, and takes and gives numpy's own arrays.
"""

from onnxweld.numpy import _indexing as _indexing
from onnxweld.numpy import _nodes as _nodes
from onnxweld.numpy import _numpy_calls as _numpy_calls
from onnxweld.numpy import _promotion as _promotion
from onnxweld.numpy import linalg as linalg
from onnxweld.numpy._array import Array as Array
from onnxweld.numpy._call import call as call
from onnxweld.numpy._control import cond as cond
from onnxweld.numpy._control import scan as scan
from onnxweld.numpy._control import while_loop as while_loop
from onnxweld.numpy._creation import *
from onnxweld.numpy._dtypes import *
from onnxweld.numpy._dtypes import NamespaceInfo as _NamespaceInfo
from onnxweld.numpy._einsum import *
from onnxweld.numpy._elementwise import *
from onnxweld.numpy._float_functions import *
from onnxweld.numpy._indexing import *
from onnxweld.numpy._linear_algebra import *
from onnxweld.numpy._logic import *
from onnxweld.numpy._manipulation import *
from onnxweld.numpy._searching import *
from onnxweld.numpy._sorting import *
from onnxweld.numpy._statistics import *

__array_api_version__ = "2024.12"
__array_namespace_info__ = _NamespaceInfo
