#pragma once

#include "emberps/table_spec.h"
#include "emberps_v1/rows.pb.h"

// The public definitions as the servers take them. Nothing here validates.
namespace emberps {

v1::TableSpec ToProto(const SparseSpec& spec);
v1::TableSpec ToProto(const DenseSpec& spec);
v1::CreateTable::IfExists ToProto(IfExists if_exists);

v1::ValueType ToProto(ValueType type);

// `spec` has passed ValidateSpec, and is sparse.
SparseSpec FromProto(const v1::TableSpec& spec);
// `spec` has passed ValidateSpec, and is dense.
DenseSpec DenseFromProto(const v1::TableSpec& spec);
ValueType FromProto(v1::ValueType type);

}  // namespace emberps
