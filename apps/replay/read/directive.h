/* Makes a pattern of nginx's log_format or Apache's LogFormat, as a configuration has it. */
#ifndef REPLAY_READ_DIRECTIVE_H
#define REPLAY_READ_DIRECTIVE_H

/* `text` is the whole directive, its quoted strings, or their content. Sets `time_format` as in
 * replay_choices, if the format has one of its own. The caller frees both. */
char *replay_directive_read(const char *text, char **time_format);

#endif
