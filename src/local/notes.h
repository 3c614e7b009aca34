/* The notes of a memory or shared store. */
#ifndef TG_LOCAL_NOTES_H
#define TG_LOCAL_NOTES_H

#include "store/admin_call.h"

/* These two are the members of tg_store_kind. */
bool tg_local_keep(tidegate_store *store, tg_note_kind kind, const tidegate_note *note);
tidegate_status tg_local_ask(tg_admin_call *admin_call, tidegate_error *error);

/* Erases the denials that have had their hour, if any has. */
void tg_local_erase(tidegate_store *store);

#endif
