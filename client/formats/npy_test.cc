#include "client/formats/npy.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "client/transport/temp_directory.h"

namespace weft::client {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using std::string_literals::operator""s;

std::string Npy(const std::string& type, const std::string& shape, const std::string& payload,
                bool fortran = false, char version = 1) {
  const std::string header = "{'descr': " + type +
                             ", 'fortran_order': " + (fortran ? "True" : "False") +
                             ", 'shape': " + shape + ", }  \n";
  return "\x93NUMPY"s + version + '\0' +
         BytesOf<size_t>({header.size()}).substr(0, version == 1 ? 2 : 4) + header + payload;
}

class NpyFile : public ::testing::Test {
 protected:
  absl::StatusOr<Array> Read(const std::string& bytes) {
    std::ofstream(file_.path(), std::ios::binary) << bytes;
    return ReadNpy(file_);
  }
  std::string Fault(const std::string& bytes) {
    return std::string(Read(bytes).status().message());
  }

  const TempDirectory directory_ = TempDirectory::Create().value();
  const File file_{"x.npy", directory_.path()};
};

TEST_F(NpyFile, EveryVersionIsRead) {
  for (const char version : {1, 2, 3}) {
    const Array array =
        Read(Npy("'<i2'", "(2,)", BytesOf<int16_t>({7, -8}), false, version)).value();
    EXPECT_EQ(LayoutName(array.layout), "i16[2]");
    EXPECT_THAT(array.As<int16_t>(), ElementsAre(7, -8));
  }
}

TEST_F(NpyFile, ScalarsEmptyArraysAndPython2ShapesAreRead) {
  EXPECT_EQ(LayoutName(Read(Npy("'|u1'", "()", "a")).value().layout), "u8");
  EXPECT_EQ(LayoutName(Read(Npy("'<f8'", "(9999999999, 0)", "", true)).value().layout),
            "f64[9999999999, 0]");
  EXPECT_EQ(LayoutName(Read(Npy("'|i1'", "(1L, 2L)", "ab")).value().layout), "i8[1, 2]");
}

TEST_F(NpyFile, FortranOrderBecomesRowMajor) {
  EXPECT_EQ(Read(Npy("'|u1'", "(2, 3)", "adbecf", true)).value().bytes, "abcdef");
  EXPECT_EQ(Read(Npy("'|u1'", "(2, 2, 2)", "aecgbfdh", true)).value().bytes, "abcdefgh");
}

TEST_F(NpyFile, BigEndianValuesAreSwappedPartByPart) {
  EXPECT_THAT(Read(Npy("'>i4'", "(1,)", "\0\0\1\2"s)).value().As<int32_t>(), ElementsAre(258));
  EXPECT_THAT(Read(Npy("'>c8'", "()", "\x3f\x80\0\0\x40\0\0\0"s)).value().As<float>(),
              ElementsAre(1, 2));
}

TEST_F(NpyFile, RecordsTakeAStructOfTheirSize) {
  Array array =
      Read(Npy("[('id', '<i2'), ('', '|V2'), ('at', '<f4', (2,))]", "(1,)", "abcdefghijkl"))
          .value();
  v1::Layout type = MakeLayout(v1::STRUCT);
  type.set_struct_name("Dot");
  type.set_struct_bytes(8);
  EXPECT_FALSE(TakeType(type, array));
  type.set_struct_bytes(12);
  EXPECT_TRUE(TakeType(type, array));
  EXPECT_EQ(LayoutName(array.layout), "Dot[1]");
}

TEST_F(NpyFile, AFileCutAnywhereIsRefusedAsTruncated) {
  const std::string whole = Npy("'<f4'", "(3,)", BytesOf<float>({1, 2, 3}));
  for (size_t length = 0; length < whole.size(); ++length) {
    EXPECT_THAT(Fault(whole.substr(0, length)), HasSubstr("x.npy: the file is truncated"))
        << length;
  }
}

TEST_F(NpyFile, OtherFaultsAreNamed) {
  EXPECT_THAT(Fault(Npy("'|u1'", "(1,)", "ab")), HasSubstr("too long"));
  EXPECT_THAT(Fault(Npy("'<f8'", "(1000000000000,)", "")), HasSubstr("truncated"));
  EXPECT_THAT(Fault(Npy("'<f8'", "(4294967296, 4294967296)", "")), HasSubstr("damaged"));
  EXPECT_THAT(Fault(Npy("'<f8'", "(-1,)", "")), HasSubstr("damaged"));
  EXPECT_THAT(Fault(Npy("'<f8", "(1,)", "")), HasSubstr("damaged"));
  EXPECT_THAT(Fault(Npy("'|u1'", "(1, 1, 1, 1, 1, 1, 1, 1, 1)", "a")), HasSubstr("9 dimensions"));
  EXPECT_THAT(Fault(Npy("'|O'", "(1,)", "a")), HasSubstr("no type for its elements, \"|O\""));
  EXPECT_THAT(Fault(Npy("[('a', '<U1')]", "()", "abcd")), HasSubstr("records of these"));
  EXPECT_THAT(Fault("1,2,3\n4,5,6\n7,8,9\n"), HasSubstr("isn't an .npy file"));
}

TEST_F(NpyFile, WhatIsWrittenIsAlignedAndReadsBack) {
  const Array written{MakeLayout(v1::I64, {3}), BytesOf<int64_t>({1, -2, 3})};
  ASSERT_TRUE(WriteNpy(file_, written).ok());
  const std::string bytes = ReadBytes(file_, 1000).value();
  EXPECT_EQ(bytes.size(), 128 + 24);
  EXPECT_THAT(bytes, HasSubstr("{'descr': '<i8', 'fortran_order': False, 'shape': (3,), }"));
  EXPECT_EQ(ReadNpy(file_).value().bytes, written.bytes);
}

TEST_F(NpyFile, Bf16TravelsAsF32) {
  const Array written{MakeLayout(v1::BF16, {2}), BytesOf<uint16_t>({0x3fc0, 0xc000})};
  ASSERT_TRUE(WriteNpy(file_, written).ok());
  Array read = ReadNpy(file_).value();
  EXPECT_THAT(read.As<float>(), ElementsAre(1.5, -2));
  ASSERT_TRUE(TakeType(written.layout, read));
  EXPECT_EQ(read.bytes, written.bytes);
}

}  // namespace
}  // namespace weft::client
