// The streams of service.proto and of the health service, as generated clients meet them.
#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <list>

#include "common/limits.h"
#include "common/packed.h"
#include "common/refusal.h"
#include "common/service_limits.h"
#include "emberps_v1/service.grpc.pb.h"
#include "health.pb.h"
#include "tests/server/service/clients.h"

namespace emberps {
namespace {

class Streams : public testing::Test {
 protected:
  grpc::ClientContext* NewContext() {
    contexts_.emplace_back().set_deadline(std::chrono::system_clock::now() + std::chrono::minutes(5));
    return &contexts_.back();
  }

  // Adds 1 to row 0 of CountOnce's table.
  static v1::WriteRequest Push(uint64_t number) {
    v1::WriteRequest request;
    request.mutable_id()->set_client(7);
    request.mutable_id()->set_number(number);
    v1::RowBlock& block = *request.mutable_rows()->add_blocks();
    block.mutable_table()->set_name("counters");
    block.mutable_ids()->resize(sizeof(uint64_t));
    AppendPacked<float>(*block.mutable_values(), std::vector(16, -1.0F));
    return request;
  }

  static v1::ReadRequest Read(const std::string& table = "counters") {
    v1::ReadRequest request;
    request.add_blocks()->mutable_table()->set_name(table);
    request.mutable_blocks(0)->mutable_ids()->resize(sizeof(uint64_t));
    return request;
  }

  TestCluster cluster_{1, {"--http", "127.0.0.1:0"}};
  const RawClient client_{cluster_.servers()[0]};
  const std::unique_ptr<v1::ParameterServer::Stub> stub_ = v1::ParameterServer::NewStub(client_.channel());
  std::list<grpc::ClientContext> contexts_;
  Worker worker_ = Must(Worker::Connect({.servers = cluster_.servers()}));
  Trainer trainer_ = std::move(worker_.Trainers(1).front());
};

TEST_F(Streams, ARequestIsAppliedOnceWhetherItIsRepeatedOnAStreamOrInACall) {
  ASSERT_EQ(Must(CountOnce(worker_, trainer_)), 1);
  v1::WriteRequest connect = Push(0);
  connect.mutable_connect();
  const std::string counted = R"(emberps_request_duration_seconds_count{method="Write"})";
  const double calls_before = Metric(cluster_, counted);
  const auto writes = stub_->WriteStream(NewContext());
  v1::WriteReply written;
  // Requests may be sent ahead of their replies.
  for (const v1::WriteRequest& request : {connect, Push(1), Push(1), Push(2)}) ASSERT_TRUE(writes->Write(request));
  for (int i = 0; i < 4; ++i) ASSERT_TRUE(writes->Read(&written));
  ASSERT_OK(client_.Call("Write", Push(2)));
  ASSERT_OK(client_.Call("Write", Push(3)));
  ASSERT_TRUE(writes->Write(Push(3)) && writes->Read(&written) && writes->WritesDone());
  EXPECT_TRUE(writes->Finish().ok());
  EXPECT_EQ(Metric(cluster_, counted), calls_before + 7);

  const auto reads = stub_->ReadStream(NewContext());
  v1::ReadReply read;
  ASSERT_TRUE(reads->Write(Read()) && reads->Read(&read));
  EXPECT_EQ(Unpacked<float>(read.blocks(0).values())[0], 4);
}

TEST_F(Streams, ARefusalEndsTheStreamAsItWouldACall) {
  ASSERT_OK(CountOnce(worker_, trainer_));
  const auto refusal_of = [&](const v1::ReadRequest& request) {
    grpc::ClientContext* context = NewContext();
    const auto stream = stub_->ReadStream(context);
    v1::ReadReply reply;
    EXPECT_TRUE(stream->Write(Read()) && stream->Read(&reply));
    stream->Write(request);
    EXPECT_FALSE(stream->Read(&reply));
    return Must(Connector::From(Environment({}))).Outcome(stream->Finish(), *context);
  };
  EXPECT_EQ(ReasonOf(refusal_of(Read("absent"))), v1::Refusal::NO_SUCH_TABLE);
  v1::ReadRequest many;
  for (size_t i = 0; i <= kMaxRequestFields; ++i) many.add_blocks();
  EXPECT_ERROR(refusal_of(many), kResourceExhausted, "at most 262144 fields");
  v1::ReadRequest large = Read();
  large.mutable_blocks(0)->mutable_ids()->resize(kMaxMessageBytes + 8);
  EXPECT_ERROR(refusal_of(large), kResourceExhausted, "larger than max");
  EXPECT_TRUE(Eventually([&] { return Metric(cluster_, "emberps_in_flight_bytes") == 0; }));
}

TEST_F(Streams, OpenOnesHoldNoThreadAndBeyondTheLimitWorkersMakeCalls) {
  const int64_t threads = ProcessFigure(cluster_.pid(0), "Threads");
  std::vector<std::unique_ptr<grpc::ClientReaderWriter<v1::ReadRequest, v1::ReadReply>>> streams;
  const auto open = [&] {
    v1::ReadReply reply;
    streams.push_back(stub_->ReadStream(NewContext()));
    return streams.back()->Write({}) && streams.back()->Read(&reply);
  };
  while (open()) ASSERT_LE(streams.size(), kMaxRowStreams);
  EXPECT_EQ(streams.back()->Finish().error_code(), grpc::UNIMPLEMENTED);
  // The worker has a few of them.
  EXPECT_GT(streams.size(), kMaxRowStreams - 10);
  EXPECT_EQ(Metric(cluster_, "emberps_row_streams"), kMaxRowStreams);
  EXPECT_LT(ProcessFigure(cluster_.pid(0), "Threads"), threads + 100);

  for (float count = 1; count <= 3; ++count) EXPECT_EQ(Must(CountOnce(worker_, trainer_, 50'000)), count);
  for (grpc::ClientContext& context : contexts_) context.TryCancel();
  EXPECT_TRUE(Eventually(open));
}

TEST_F(Streams, AWorkerKeepsOnlyAFewAfterABurst) {
  // A small batch is still divided as the large one was, and its messages all leave at once.
  for (const size_t rows : {400'000, 1000, 400'000, 1000}) ASSERT_OK(CountOnce(worker_, trainer_, rows));
  EXPECT_TRUE(Eventually([&] { return Metric(cluster_, "emberps_row_streams") <= 30; }));
}

TEST_F(Streams, AHealthWatchAnswersOnceAndEndsWithTheServer) {
  using grpc::health::v1::HealthCheckRequest, grpc::health::v1::HealthCheckResponse;
  grpc::CompletionQueue queue;
  const auto succeeds = [&] {
    void* tag = nullptr;
    bool ok = false;
    return queue.Next(&tag, &ok) && ok;
  };
  const auto watch = grpc::TemplatedGenericStub<HealthCheckRequest, HealthCheckResponse>(client_.channel())
                         .PrepareCall(NewContext(), "/grpc.health.v1.Health/Watch", &queue);
  watch->StartCall(&queue);
  ASSERT_TRUE(succeeds());
  watch->WriteLast({}, {}, &queue);
  ASSERT_TRUE(succeeds());
  HealthCheckResponse reply;
  watch->Read(&reply, &queue);
  ASSERT_TRUE(succeeds());
  EXPECT_EQ(reply.status(), HealthCheckResponse::SERVING);
  worker_.Abandon();
  EXPECT_OK(cluster_.Stop(0));
  watch->Read(&reply, &queue);
  EXPECT_FALSE(succeeds());
}

}  // namespace
}  // namespace emberps
