// Reads a job file's YAML. The loader throws each error as a Refusal, which job_file.cc turns into
// a status.
#pragma once

#include <string_view>

#include "base/text.h"
#include "base/yaml.h"
#include "weft/v1/error.pb.h"

namespace weft::client {

using yaml::Node;
using yaml::Refusal;
using yaml::Words;

// A document whose constructor throws only Refusal, worded for the author of a job file.
struct Document : yaml::Document {
  Document(std::string_view source, std::string_view file);
};

absl::Status StatusOf(const Refusal& refusal);
v1::Location LocationOf(const Node& node);

}  // namespace weft::client
