package audit

import "clustercerts/internal/report/history"

// newest is about two renewals of a control plane.
func newest(entries []history.Entry) []history.Entry {
	const shown = 40
	return entries[max(0, len(entries)-shown):]
}

func (h *hostAudit) listHistory() {
	for _, e := range newest(h.survey.Observed.History) {
		h.History = append(h.History, history.Entry{
			Time: e.Time.UTC(), Action: history.Action(plain(string(e.Action))), What: plain(e.What),
			OldSerial: plain(e.OldSerial), NewSerial: plain(e.NewSerial), Why: sentence(e.Why), By: plain(e.By), Release: plain(e.Release),
		})
	}
}
