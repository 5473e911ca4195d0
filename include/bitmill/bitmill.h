#pragma once

// The whole public interface. Calls from several threads take turns, since each uses every core.

#include <bitmill/blocks.h>
#include <bitmill/error.h>
#include <bitmill/jobs.h>
#include <bitmill/model.h>
#include <bitmill/reporter.h>
