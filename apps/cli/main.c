/* Chooses the subcommand, and lists them all for --help. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <tidegate.h>
#include <unistd.h>

#include "cli/commands.h"
#include "common/message.h"

static const struct command {
  const char *name;
  int (*run)(int argc, char **argv);
  const char *summary;
} commands[] = {
    {"acquire", cli_acquire, "take units from a key's allowance, or be denied"},
    {"run", cli_run, "wait for a turn, then run a command"},
    {"pace", cli_pace, "copy lines from input to output at a rate"},
    {"peek", cli_peek, "show a key's allowance"},
    {"reset", cli_reset, "give a key its whole allowance back"},
    {"adjust", cli_adjust, "charge or refund a cost that was known only afterwards"},
    {"pause", cli_pause, "let nothing through on a key for a time"},
    {"top", cli_top, "show who is being limited"},
    {"rules", cli_rules, "list the named rules that use a store"},
    {"block", cli_block, "shut out an address, a range, a list or a key"},
    {"unblock", cli_unblock, "lift a block"},
    {"blocks", cli_blocks, "list the blocks"},
    {"override", cli_override, "give one key another rule for a time"},
    {"overrides", cli_overrides, "list the overrides"},
    {"stats", cli_stats, "show how full a store is"},
    {"replay", cli_replay, "show what a rule would have done to logged traffic"},
    {"serve", cli_serve, "answer rate limit checks over HTTP"},
    {"check-config", cli_check_config, "check a configuration file"},
    {0},
};

static void print_help(FILE *out) {
  fputs("Usage: tidegate COMMAND [ARGUMENT...]\n\nCommands:\n", out);
  for (const struct command *command = commands; command->name; command++)
    fprintf(out, "  %-14s%s\n", command->name, command->summary);
  fputs("\n'tidegate COMMAND --help' has options and examples, and 'man tidegate' the rest.\n"
        "'tidegate --version' prints the version.\n",
        out);
}

static int dispatch(int argc, char **argv) {
  if (argc < 2) {
    print_help(stderr);
    return APP_ERROR;
  }
  if (argc == 3 && strcmp(argv[1], "help") == 0 && argv[2][0] != '-') {
    argv[1] = argv[2];
    argv[2] = "--help";
  }
  const char *name = argv[1];
  for (const struct command *command = commands; command->name; command++)
    if (strcmp(name, command->name) == 0)
      return command->run(argc - 1, argv + 1);

  if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0)
    print_help(stdout);
  else if (strcmp(name, "--version") == 0)
    printf("tidegate %s\n", tidegate_version());
  else
    return app_error("unknown command '%.*s' (see 'tidegate --help')", (int)strcspn(name, "="),
                     name);
  return APP_DONE;
}

/* A closed standard stream's number would go to the next file opened, and a message would then be
 * written into the store. The stand-ins fail as the closed streams would, and vanish on exec. */
static void occupy_closed_streams(void) {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
    if (fcntl(fd, F_GETFD) < 0)
      open("/dev/null", (fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) | O_CLOEXEC);
}

int main(int argc, char **argv) {
  occupy_closed_streams();
  if (!cli_program_start(argc, argv))
    return APP_ERROR;
  int status = dispatch(argc, argv);
  if (fflush(stdout) != 0 || ferror(stdout))
    return app_error("cannot write the output: %s", strerror(errno));
  return status;
}
