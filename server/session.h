#pragma once

#include "server/peer.h"
#include "server/resources.h"

namespace patchfeed {

// Runs one stream to its end. Throws what the client should be told.
void serve_stream(Resources& resources, Peer& peer, Activity::Stream& stream);

}  // namespace patchfeed
