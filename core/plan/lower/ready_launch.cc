#include "core/plan/lower/launches.h"
#include "core/plan/lower/planning.h"

namespace weft {

bool LowerIfReady(Planning& planning, const Task& task) {
  const auto* loop = std::get_if<ForEachTask>(&task.work);
  const auto* kernel = std::get_if<KernelTask>(&task.work);
  if (loop == nullptr && (kernel == nullptr || !kernel->symbol_operands.empty())) return false;
  if (!task.is_plain || planning.request.shape.check || planning.instances.staged() ||
      RunsNothing(task))
    return false;

  const Place place = planning.place();
  OperandBuffers buffers;
  for (const Operand& operand : task.operands) {
    const PieceId piece = planning.pieces.Find(operand.data);
    const bool is_alias = planning.pieces[piece].ref != operand.data;
    if (operand.access == Access::kReduce || is_alias || planning.partials.AreOpenFor(piece))
      return false;
    // A piece with no bytes has no instance.
    buffers.push_back(planning.instances.InPlace({piece, operand.access != Access::kWrite}, place));
    if (!buffers.back()) return false;
  }

  planning.builder.AddWork(
      {LaunchStep{.kernel = FormOfKernel(planning),
                  .shape = loop != nullptr
                               ? LaunchShape{.grid = {ForEachBlocks(planning.graph, task)},
                                             .block = {kGeneratedBlockThreads}}
                               : kernel->shape,
                  .arguments = FillRelocations(
                      planning, loop != nullptr ? loop->arguments : kernel->arguments, buffers)},
       place});
  for (const Operand& operand : task.operands) {
    if (operand.access != Access::kRead)
      planning.instances.Wrote(planning.pieces.Find(operand.data), place);
  }
  return true;
}

}  // namespace weft
