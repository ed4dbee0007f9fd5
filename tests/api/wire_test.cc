// What a client sees that has gRPC's default settings, and no library of Weft's.

#include <grpcpp/grpcpp.h>

#include "tests/api/common.h"
#include "weft/v1/weft.grpc.pb.h"

namespace weft::test {
namespace {

using client::MakeLayout;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

class Wire : public ApiTest {
 protected:
  v1::Weft::Stub& stub() {
    if (!stub_) {
      grpc::ChannelArguments arguments;
      arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
      // By default, trailers between 8 and 16 KiB are refused only at random.
      arguments.SetInt(GRPC_ARG_ABSOLUTE_MAX_METADATA_SIZE, 8 << 10);
      stub_ = v1::Weft::NewStub(grpc::CreateCustomChannel(
          daemon().address(), grpc::InsecureChannelCredentials(), arguments));
    }
    return *stub_;
  }

  v1::Error RegisterError(const v1::Graph& graph) {
    grpc::ClientContext context;
    v1::RegisterGraphRequest request;
    *request.mutable_graph() = graph;
    v1::GraphInfo info;
    const grpc::Status status = stub().RegisterGraph(&context, request, &info);
    v1::StatusDetails details;
    v1::Error error;
    EXPECT_TRUE(details.ParseFromString(status.error_details()) && details.details_size() == 1 &&
                details.details(0).UnpackTo(&error))
        << status.error_message();
    EXPECT_EQ(details.code(), status.error_code());
    EXPECT_EQ(details.message(), status.error_message());
    return error;
  }

 private:
  std::unique_ptr<v1::Weft::Stub> stub_;
};
WEFT_ON_EACH_BACKEND(Wire);

TEST_P(Wire, ErrorsCarryTheirPlaceTaskAndData) {
  const v1::Error error = RegisterError(Must(Load(R"(data: {x: {dtype: f32, fill: 0, frozen: true}}
tasks:
  - {name: halve, fill: x, value: 1})")));
  EXPECT_EQ(error.code(), grpc::INVALID_ARGUMENT);
  EXPECT_THAT(error.message(), HasSubstr("job.yaml:3: task \"halve\""));
  EXPECT_EQ(error.location().line(), 3);
  EXPECT_EQ(error.task(), "halve");
  EXPECT_EQ(error.data(), "x");
}

TEST_P(Wire, ALongErrorFitsTheTrailersAndStaysText) {
  std::string accents;
  for (int i = 0; i < 5000; ++i) accents += "é";
  v1::Graph graph;
  v1::Task& task = *graph.add_tasks();
  task.set_name("a" + accents);
  task.mutable_location()->set_file("a" + accents);
  EXPECT_THAT(RegisterError(graph).message(), StartsWith("aééé"));
}

TEST_P(Wire, LargeRequestsAreTakenAndLargeValuesComeInChunks) {
  const std::string bytes = Pattern(9000000);
  v1::SubmitRequest request;
  *request.mutable_graph() =
      Must(Load("data: {x: {dtype: u8, shape: [9000000]}}\ntasks: [{emit: x}]\noutputs: [x]"));
  (*request.mutable_options()->mutable_inputs())["x"] = bytes;
  grpc::ClientContext context;
  const auto reader = stub().Submit(&context, request);
  client::JobGatherer job;
  for (v1::JobEvents events; reader->Read(&events);) {
    for (const v1::JobEvent& event : events.events()) job.Add(event);
  }
  ASSERT_EQ(reader->Finish().error_message(), "");
  ASSERT_THAT(job.result(), Succeeded());
  EXPECT_TRUE(job.result().emits.at(0).value.bytes == bytes);
  EXPECT_TRUE(job.result().outputs.at("x").bytes == bytes);
}

TEST_P(Wire, ABrokenUploadChangesNothingAndHoldsNoMemory) {
  Put("x", MakeLayout(v1::I32, {2}), Ints({1, 2}));
  const uint64_t used = Status().host_used_bytes();
  v1::UploadRequest request;
  *request.mutable_create() = Declaration("x", MakeLayout(v1::U8, {10 << 20}));
  request.set_chunk(Pattern(5 << 20));
  grpc::ClientContext context;
  v1::DataInfo info;
  const auto writer = stub().Upload(&context, &info);
  ASSERT_TRUE(writer->Write(request));
  ASSERT_TRUE(Eventually([&] { return Status().host_used_bytes() > used; }));

  context.TryCancel();

  EXPECT_EQ(writer->Finish().error_code(), grpc::CANCELLED);
  EXPECT_TRUE(Eventually([&] { return Status().host_used_bytes() == used; }));
  EXPECT_THAT(Stored("x"), ElementsAre(1, 2));
}

TEST_P(Wire, GrpcurlAloneChecksHealthAndRunsAJob) {
  if (!HasGrpcurl()) GTEST_SKIP() << "needs WEFT_GRPCURL";
  for (const char* request : {"{}", R"({"service": "weft.v1.Weft"})"}) {
    const ProgramResult health = Grpcurl("grpc.health.v1.Health/Check", request)->Wait();
    EXPECT_THAT(health.out, HasSubstr("\"SERVING\"")) << health.err;
  }
  const ProgramResult job = Grpcurl("weft.v1.Weft/Submit", R"({"graph": {
    "data": [{"name": "x", "layout": {"dtype": "U8", "shape": [3]}}],
    "tasks": [{"for_each": {"body": "x(i) = 'a' + i;", "over": [{"end": 3}],
                            "operands": [{"data": {"name": "x"}, "access": "WRITE"}]}}],
    "outputs": ["x"]}})")
                                ->Wait();
  EXPECT_EQ(job.exit_code, 0) << job.err;
  EXPECT_THAT(job.out, HasSubstr("\"YWJj\""));  // "abc"
  EXPECT_THAT(job.out, HasSubstr("\"SUCCEEDED\""));
}

}  // namespace
}  // namespace weft::test
