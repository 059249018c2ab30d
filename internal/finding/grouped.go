package finding

import "fmt"

// Grouped says a sentence once, however many hosts it applies to.
type Grouped struct {
	sentences []string
	hosts     map[string][]string
}

// Add notes that the sentence applies to the host.
func (g *Grouped) Add(host, format string, args ...any) {
	if g.hosts == nil {
		g.hosts = map[string][]string{}
	}
	sentence := fmt.Sprintf(format, args...)
	if g.hosts[sentence] == nil {
		g.sentences = append(g.sentences, sentence)
	}
	g.hosts[sentence] = append(g.hosts[sentence], host)
}

// Lines has each sentence after its hosts.
func (g *Grouped) Lines() []string {
	var lines []string
	for _, sentence := range g.sentences {
		lines = append(lines, Some(g.hosts[sentence])+": "+sentence)
	}
	return lines
}
