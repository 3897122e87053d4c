/* What makes this process unsafe to park. The driver does not check, and a failed checkpoint ruins it. */
#ifndef GPUPOOL_HAZARDS_H
#define GPUPOOL_HAZARDS_H

enum hazard { HAZARD_NONE, HAZARD_MANAGED, HAZARD_SHARED, HAZARD_UNGATED, HAZARD_DRIVER, HAZARD_LOST };

/* What a call leaves behind for the life of the process. */
enum hazard hazard_of_call(const char *name);
void hazard_note(enum hazard hazard);
/* Managed allocations are a hazard only until they are freed. */
void hazard_count_managed(int change);

enum hazard hazard_now(void);
/* With the gate closed. Also finds managed memory that no call announced: a module's __managed__ variables.
 */
enum hazard hazard_after_search(void);
/* As the agent knows it. */
const char *hazard_name(enum hazard hazard);

#endif
