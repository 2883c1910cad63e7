// emberps._native: the public C++ API, and the batched calls that emberps.torch needs. The Python package converts and
// allocates the arrays.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <memory>
#include <optional>

#include "emberps/hash.h"
#include "emberps/worker.h"
#include "worker/python/arguments.h"
#include "worker/python/call.h"
#include "worker/python/definitions.h"
#include "worker/python/rows.h"
#include "worker/python/trainer.h"

namespace emberps::python {
namespace {

// A Scanner whose batch Python copies out.
struct Scan {
  Scanner scanner;
  RowBatch batch;
};

template <class T>
py::bytearray BytesOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

py::object NextBatch(Scan& self) {
  if (!Call([&] { return self.scanner.Next(self.batch); })) return py::none();
  const RowBatch& batch = self.batch;
  return py::make_tuple(BytesOf(batch.ids), BytesOf(batch.rows), BytesOf(batch.shows), BytesOf(batch.clicks));
}

bool UsesCounts(const SparseTable& self) {
  const SparseSpec spec = self.spec();
  return spec.average_occurrences || spec.keep_counts || !std::holds_alternative<AdmitAll>(spec.admission);
}

uint64_t Shrink(const SparseTable& self, py::handle decay, py::handle min_score, py::handle max_idle,
                py::handle progress) {
  const ShrinkOptions options{As<double>(decay, "decay"), As<double>(min_score, "min_score"),
                              ToSeconds(max_idle, "max_idle")};
  return Call([&] {
    return self.Shrink(options, [&](uint64_t done, uint64_t total) {
      return ActiveCall::Report(progress, "shrinking", done, total) ? absl::OkStatus()
                                                                    : absl::CancelledError("interrupted");
    });
  });
}

uint64_t ExportTable(const SparseTable& self, const std::string& path, py::handle format, py::handle progress) {
  const TransferOptions options{ToFileFormat(format), ToOnTransfer(progress)};
  return Call([&] { return Export(self, path, options); });
}

void BindTables(py::module_& module) {
  py::class_<Table>(module, "Table")
      .def("name", &Table::name)
      .def("lr", [](const Table& self) { return Call([&] { return self.LearningRate(); }); })
      .def("set_lr", [](const Table& self, py::handle lr) {
        Call([&, rate = As<double>(lr, "lr")] { return self.SetLearningRate(rate); });
      });

  py::class_<Scan, Owned<Scan>>(module, "Scan").def("next", &NextBatch);

  py::class_<SparseTable, Table>(module, "SparseTable")
      .def("uses_counts", &UsesCounts)
      .def("optimizer", [](const SparseTable& self) { return ToPython(self.spec().optimizer); })
      .def("shrink", &Shrink)
      .def("export", &ExportTable)
      .def("scan", [](const SparseTable& self) { return Owned<Scan>(new Scan{Call([&] { return self.Scan(); })}); })
      .def("dim", &SparseTable::dim)
      .def("size", [](const SparseTable& self) { return Call([&] { return self.Size(); }); })
      .def("warm", [](const SparseTable& self,
                      py::handle ids) { Call([&, ids = IdArray(ids)] { return self.Warm(IdsOf(ids)); }); })
      .def("assign",
           [](const SparseTable& self, py::handle ids, py::handle rows, const py::tuple& counts) {
             Call([&, ids = IdArray(ids), rows = Array<const float>(rows), counts = CountArrays(counts)] {
               return self.Assign(IdsOf(ids), rows.span(), {.counts = counts.get()});
             });
           })
      .def("remove", [](const SparseTable& self, py::handle ids) {
        Call([&, ids = IdArray(ids)] { return self.Remove(IdsOf(ids)); });
      });

  py::class_<DenseTable, Table>(module, "DenseTable")
      .def("shape", &DenseTable::shape)
      .def("optimizer", [](const DenseTable& self) { return ToPython(self.spec().optimizer); })
      .def("lookup",
           [](const DenseTable& self, py::handle values) {
             Call([&, values = Array<float>(values)] { return self.Lookup(values.span()); });
           })
      .def("lookup_groups", [](const DenseTable& self) { return Call([&] { return self.LookupGroups(); }); })
      .def("lookup_workers", [](const DenseTable& self) { return Call([&] { return self.LookupWorkers(); }); })
      .def("assign",
           [](const DenseTable& self, py::handle values) {
             Call([&, values = Array<const float>(values)] { return self.Assign(values.span()); });
           })
      .def("broadcast", [](const DenseTable& self, py::handle values) {
        Call([&, values = Array<float>(values)] { return self.Broadcast(values.span()); });
      });
}

Owned<Worker> Connect(py::handle servers, py::handle rank, py::handle world_size, py::handle job_id, bool read_only,
                      const py::dict& settings) {
  const Options options{.servers = As<std::vector<std::string>>(servers, "servers"),
                        .rank = As<std::optional<int>>(rank, "rank"),
                        .world_size = As<std::optional<int>>(world_size, "world_size"),
                        .job_id = As<std::optional<std::string>>(job_id, "job_id"),
                        .strategy = ToStrategy(settings),
                        .read_only = read_only,
                        .interrupted = &ActiveCall::Interrupted};
  return Owned<Worker>(new Worker(Call([&] { return Worker::Connect(options); })));
}

std::string NameOf(py::handle name) { return As<std::string>(name, "a name"); }

SparseTable OpenSparse(Worker& self, py::handle name, py::handle dim, py::handle optimizer, py::handle initializer,
                       py::handle if_exists, const py::dict& options) {
  SparseSpec spec{.name = NameOf(name), .dim = As<size_t>(dim, "dim"), .if_exists = ToIfExists(if_exists)};
  if (!optimizer.is_none()) spec.optimizer = ToOptimizer(optimizer);
  if (!initializer.is_none()) spec.initializer = ToInitializer(initializer);
  SetTableOptions(options, spec);
  return Call([&] { return self.OpenSparse(spec); });
}

DenseTable OpenDense(Worker& self, py::handle name, py::handle values, py::handle optimizer, py::handle if_exists,
                     py::handle root_rank, py::handle sharing, py::handle group_size) {
  DenseSpec spec{.name = NameOf(name),
                 .shape = values.attr("shape").cast<std::vector<size_t>>(),
                 .if_exists = ToIfExists(if_exists),
                 .root_rank = As<int>(root_rank, "root_rank"),
                 .sharing = ToSharing(sharing),
                 .group_size = As<int>(group_size, "group_size")};
  if (!optimizer.is_none()) spec.optimizer = ToOptimizer(optimizer);
  return Call([&, values = Array<const float>(values)] { return self.OpenDense(spec, values.span()); });
}

std::vector<Owned<SharedTrainer>> Trainers(Worker& self, py::handle count) {
  const auto wanted = As<std::optional<int>>(count, "count");
  if (wanted.value_or(0) < 0) Refuse("count", count);
  std::vector<Owned<SharedTrainer>> trainers;
  for (Trainer& trainer : Call([&] { return absl::StatusOr<std::vector<Trainer>>(self.Trainers(wanted)); })) {
    trainers.emplace_back(new SharedTrainer(std::move(trainer)));
  }
  return trainers;
}

void Save(Worker& self, py::handle name, const py::bytes& extra, bool overwrite, bool incremental, py::handle keep,
          py::handle serving_copy) {
  SaveOptions options{
      .extra = extra, .overwrite = overwrite, .incremental = incremental, .keep = As<int>(keep, "keep")};
  if (!serving_copy.is_none()) options.serving_copy = ToValueType(serving_copy, "serving_copy");
  Call([&, name = NameOf(name)] { return self.Save(name, options); });
}

py::list Checkpoints(Worker& self) {
  py::list all;
  for (const Checkpoint& each : Call([&] { return self.Checkpoints(); })) {
    const std::chrono::duration<double> time = each.time.time_since_epoch();
    const char* type = each.serving_copy ? kValueTypeNames.at(static_cast<size_t>(*each.serving_copy)) : nullptr;
    all.append(py::make_tuple(each.name, time.count(), each.incremental, each.rows, each.bytes, type));
  }
  return all;
}

py::list Tables(Worker& self) {
  py::list all;
  for (const TableInfo& each : Call([&] { return self.Tables(); })) all.append(ToPython(each));
  return all;
}

py::tuple Stats(const Worker& self) {
  const WorkerStats stats = Call([&] { return absl::StatusOr<WorkerStats>(self.Stats()); });
  return py::make_tuple(stats.queue_depth, stats.batches, stats.sends, stats.merge_ratio(), stats.seconds_in_pull,
                        stats.seconds_in_step, stats.clamped_values, stats.pulls, stats.pull_round_trips);
}

std::vector<std::string> ImportTable(Worker& self, py::handle name, const std::string& path, py::handle format,
                                     py::handle progress, py::handle ids, py::handle id_column, py::handle header) {
  const TransferOptions options{ToFileFormat(format), ToOnTransfer(progress), ToIdKind(ids),
                                As<std::optional<std::string>>(id_column, "id_column"),
                                As<std::optional<bool>>(header, "header")};
  return Call([&, name = NameOf(name)] { return Import(self, name, path, options); }).notices;
}

std::vector<std::string> ImportFromPaddle(Worker& self, py::handle name, const std::string& path, py::handle embedx_dim,
                                          py::handle rule, py::handle embedx_rule, py::handle lr,
                                          py::handle initial_g2sum, py::handle embedx_threshold, py::handle progress) {
  const PaddleOptions options{.embedx_dim = As<size_t>(embedx_dim, "embedx_dim"),
                              .rule = As<std::string>(rule, "rule"),
                              .embedx_rule = As<std::optional<std::string>>(embedx_rule, "embedx_rule"),
                              .lr = As<std::optional<double>>(lr, "lr"),
                              .initial_g2sum = As<double>(initial_g2sum, "initial_g2sum"),
                              .embedx_threshold = As<double>(embedx_threshold, "embedx_threshold"),
                              .on_progress = ToOnTransfer(progress)};
  return Call([&, name = NameOf(name)] { return ImportPaddle(self, name, path, options); }).notices;
}

void BindWorker(py::module_& module) {
  py::class_<Worker, Owned<Worker>>(module, "Worker")
      .def(py::init(&Connect))
      .def("rank", &Worker::rank)
      .def("world_size", &Worker::world_size)
      .def("mode", &Worker::mode)
      .def("describe_settings", &Worker::DescribeSettings)
      .def("open_sparse", &OpenSparse)
      .def("open_dense", &OpenDense)
      .def("find_sparse",
           [](Worker& self, py::handle name) {
             return Call([&, name = NameOf(name)] { return self.OpenSparse(name); });
           })
      .def(
          "find_dense",
          [](Worker& self, py::handle name) { return Call([&, name = NameOf(name)] { return self.OpenDense(name); }); })
      .def("tables", &Tables)
      .def("drop", [](Worker& self, py::handle name) { Call([&, name = NameOf(name)] { return self.Drop(name); }); })
      .def("forget",
           [](Worker& self, py::handle name) { Call([&, name = NameOf(name)] { return self.Forget(name); }); })
      .def("trainers", &Trainers)
      .def("lookup",
           [](Worker& self, const py::list& slots, py::handle timeout, bool initial_values) {
             Call([&, lookups = Lookups(slots), options = ToLookupOptions(timeout, initial_values)] {
               return self.Lookup(lookups.span(), options);
             });
           })
      .def("model_version",
           [](const Worker& self) { return Call([&] { return absl::StatusOr<uint64_t>(self.model_version()); }); })
      .def("serve", [](Worker& self, py::handle name) { Call([&, name = NameOf(name)] { return self.Serve(name); }); })
      .def("read_extra",
           [](Worker& self, py::handle name) {
             return py::bytes(
                 Call([&, name = As<std::optional<std::string>>(name, "a name")] { return self.ReadExtra(name); }));
           })
      .def("stats", &Stats)
      .def("import_table", &ImportTable)
      .def("import_paddle", &ImportFromPaddle)
      .def("flush", [](Worker& self) { Call([&] { return self.Flush(); }); })
      .def("barrier", [](Worker& self) { Call([&] { return self.Barrier(); }); })
      .def("sum",
           [](Worker& self, py::handle values) {
             return Call([&, values = Array<const double>(values)] { return self.Sum(values.span()); });
           })
      .def("save", &Save)
      .def("restore",
           [](Worker& self, py::handle name) {
             return py::bytes(Call([&, name = NameOf(name)] { return self.Restore(name); }));
           })
      .def("checkpoints", &Checkpoints)
      .def("latest_checkpoint", [](Worker& self) { return Call([&] { return self.LatestCheckpoint(); }); })
      .def("close", [](Worker& self) { Call([&] { return self.Close(); }); })
      .def("abandon", [](Worker& self) {
        Call([&] {
          self.Abandon();
          return absl::OkStatus();
        });
      });
}

void HashStrings(const py::list& strings, py::handle ids) {
  const Array<uint64_t> out(ids);
  for (size_t i = 0; i < out.span().size(); ++i) {
    out.span()[i] = HashString(As<std::string_view>(strings[i], "a string id"));
  }
}

}  // namespace
}  // namespace emberps::python

PYBIND11_MODULE(_native, module) {
  module.attr("version") = EMBERPS_VERSION;
  module.def("hash_strings", &emberps::python::HashStrings);
  module.def("before_next_call", &emberps::python::BeforeNextCall::Set);
  emberps::python::BindRows(module);
  emberps::python::BindTables(module);
  emberps::python::BindTrainer(module);
  emberps::python::BindWorker(module);
}
