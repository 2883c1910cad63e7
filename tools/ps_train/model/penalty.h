#pragma once

#include "tools/ps_train/data/batch.h"
#include "tools/ps_train/data/id_counts.h"
#include "tools/ps_train/model/model.h"

namespace emberps::train {

// L2 regularization. Over one epoch, an id that occurs n times adds this to the summed loss:
//
//   (weights * weight^2 + factors * sqrt(n) * |factors|^2) / 2
//
// The noise that factors can fit grows with sqrt(n), so only real interactions outweigh that. An optimizer's weight
// decay would not do: it acts at every push, and so restrains the rare ids least.
struct Penalty {
  // 0 turns the whole penalty off.
  float weights = 0;
  float factors = 0;
  // The factors of ids that occur less often than this hardly learn. Otherwise they pair with the frequent ids' factors
  // to act as a second weight, which escapes the penalty on weights.
  float rare_count = 0;
  // For each sample, on the dense layers' distance from their initial values. A pull towards zero would silence them
  // for good before the factors have grown.
  float layers = 0;

  // Turns the gradient of a batch's loss into that of its penalized loss.
  void Apply(const Batch& batch, const IdCounts& counts, const Layers& initial_layers, const Parameters& parameters,
             Parameters& gradients) const;
};

}  // namespace emberps::train
