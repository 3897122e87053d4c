/* An elastic process's turn on its cards. The agent gives it, and has the process parked to end it early. */
#ifndef GPUPOOL_TURN_H
#define GPUPOOL_TURN_H

#include <stdbool.h>

#include "cuda_abi.h"

/* Comes before a call that can put the first memory on a card, and declares `has_turn`: false if the wait
 * ran out. The turn lasts to the end of the block, and then for as long as the process holds memory. */
#define TAKE_TURN_IN_SCOPE() __attribute__((cleanup(turn_let_go))) bool has_turn = turn_take()

bool turn_take(void);
void turn_let_go(const bool *taken);

/* For a call that finds the gate closed. Returns once it has opened, or else the call's error. */
CUresult turn_wake(void);

/* The program is exiting, and is not to be restored just to free its memory. */
void turn_end_for_good(int exit_status);

#endif
