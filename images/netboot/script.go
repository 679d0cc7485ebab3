package netboot

import (
	"fmt"
	"regexp"
	"strings"

	"imgbuild/internal/contract/cmdline"
)

// plainWord means nothing to iPXE.
var plainWord = regexp.MustCompile(`^\w[\w.,:=/%+?@~-]*$`)

// script boots the kernel in a folder. tail is trusted, and may name iPXE's settings. Any of the
// arguments that iPXE might expand or act on goes through a setting, whose value it never reads again.
func script(preamble, folder string, arguments []string, tail ...string) []byte {
	text, words := []byte("#!ipxe\n"+preamble), []string{"initrd=" + InitramfsFile, cmdline.SourceArgument + folder}
	for i, argument := range arguments {
		if !plainWord.MatchString(argument) {
			text = fmt.Appendf(text, "set word%d:hexraw %x\n", i, argument)
			argument = fmt.Sprintf("${word%d:string}", i)
		}
		words = append(words, argument)
	}
	return fmt.Appendf(text, "kernel %s/%s %s\ninitrd --name %s %[1]s/%[4]s\nboot\n", folder, KernelFile, strings.Join(append(words, tail...), " "), InitramfsFile)
}

// StaticScript is for any HTTP server.
func StaticScript(arguments []string) []byte {
	const preamble = "# Before chaining here, `set config URL` names the node config. iPXE before 2022 also needs `set base URL`, for this folder.\n" +
		"isset ${base} || set base ${cwduri}.\n"
	return script(preamble, "${base}", arguments, cmdline.ConfigArgument+"${config}")
}

// entryScript has the machine say who it is. When it is turned away, the firmware goes on to its next boot device.
const entryScript = "#!ipxe\nchain " + machinePath + "?mac=${netX/mac:hexhyp}&uuid=${uuid} || exit 1\n"
