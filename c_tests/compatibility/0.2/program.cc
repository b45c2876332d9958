// The owners that release 0.2 of rawbuf.hpp added. Never edit it.

#include <rawbuf.hpp>

template <typename Type, typename Handle>
bool owns() {
  static_assert(std::is_same_v<Type, rawbuf::Owner<Handle>>);
  return !Type();
}

int main() {
  bool all = owns<rawbuf::Agent, rawbuf_agent>() && owns<rawbuf::Card, rawbuf_card>() &&
             owns<rawbuf::BlockPool, rawbuf_block_pool>() &&
             owns<rawbuf::BlockTable, rawbuf_block_table>() &&
             owns<rawbuf::Checkpoint, rawbuf_checkpoint>() && owns<rawbuf::Medium, rawbuf_medium>();
  return all && rawbuf::api().version >= 2 ? 0 : 1;
}
