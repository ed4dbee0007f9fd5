// How compiled code describes the type of a kernel's parameter or of a variable. Kernels include
// this file too, so it includes nothing.
#pragma once

namespace weft {

struct TypeCode {
  enum Kind : unsigned {
    kEnd,
    kVoid,
    kBool,
    kSigned,
    kUnsigned,
    kReal,
    kFloat16,
    kBfloat16,
    kOther,  // A struct, vector or pointer.
  };

  Kind kind;       // Of what is pointed at, for a pointer.
  unsigned bytes;  // The same; 0 if that has no size.
  unsigned is_pointer;
  unsigned is_const;
};

}  // namespace weft
