package kafka

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// defaultMaxBytes is the broker's default for max.message.bytes.
const defaultMaxBytes = 1048588

var (
	topicName  = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)
	errNoTopic = errors.New("does not exist")
)

func checkTopicName(name string) error {
	if !topicName.MatchString(name) || name == "." || name == ".." {
		return fmt.Errorf("kafka: %q cannot name a topic: use up to 249 ASCII letters, digits, dots, underscores and hyphens", name)
	}
	return nil
}

// topicRules are what a topic refuses. The broker refuses a record batch as a
// whole, so they are applied here, where a record fails alone.
type topicRules struct {
	id       [16]byte // changes when the topic is made anew
	maxBytes int32
	needsKey bool
	stale    bool // a record has failed since the rules were read
}

func (t *Transport) knownRules(topic string) (topicRules, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	rules, known := t.topics[topic]
	if !known {
		rules.maxBytes = defaultMaxBytes
	}
	return rules, known
}

func (t *Transport) doubtRules(topic string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if rules, known := t.topics[topic]; known {
		rules.stale = true
		t.topics[topic] = rules
	}
}

// learnRules makes sure that the topic is there, and reads its rules.
func (t *Transport) learnRules(ctx context.Context, client *kgo.Client, topic string) (topicRules, error) {
	id, err := t.ensureTopic(ctx, client, topic)
	if err != nil {
		return topicRules{}, err
	}
	rules, err := describeTopic(ctx, client, topic)
	if err != nil {
		return topicRules{}, fmt.Errorf("kafka: read the settings of topic %q: %w", topic, err)
	}
	rules.id = id
	t.mu.Lock()
	old, known := t.topics[topic]
	t.topics[topic] = rules
	t.mu.Unlock()
	if known && (old.maxBytes != rules.maxBytes || old.id != id) {
		client.PurgeTopicsFromProducing(topic) // the client reads both only once
	}
	return rules, nil
}

// describeTopic assumes the broker's defaults where it may not read the settings.
func describeTopic(ctx context.Context, client *kgo.Client, topic string) (topicRules, error) {
	resource := kmsg.NewDescribeConfigsRequestResource()
	resource.ResourceType = kmsg.ConfigResourceTypeTopic
	resource.ResourceName = topic
	resource.ConfigNames = []string{"max.message.bytes", "cleanup.policy"}
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = append(request.Resources, resource)
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return topicRules{}, err
	}
	rules := topicRules{maxBytes: defaultMaxBytes}
	for _, described := range response.Resources {
		for _, config := range described.Configs {
			switch {
			case config.Value == nil:
			case config.Name == "cleanup.policy":
				rules.needsKey = strings.Contains(*config.Value, "compact")
			case config.Name == "max.message.bytes":
				if n, err := strconv.ParseInt(*config.Value, 10, 32); err == nil {
					rules.maxBytes = int32(min(max(n, 512), 64<<20)) // what the client takes
				}
			}
		}
	}
	return rules, nil
}

// ensureTopic finds the topic, or creates it where that is allowed.
func (t *Transport) ensureTopic(ctx context.Context, client *kgo.Client, topic string) (id [16]byte, err error) {
	if id, err = findTopic(ctx, client, topic); !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return id, err
	}
	if !t.create {
		return id, fmt.Errorf("kafka: topic %q %w: create it, or add create=true to the URL", topic, errNoTopic)
	}
	if err := createTopic(ctx, client, topic, t.partitions); err != nil {
		return id, fmt.Errorf("kafka: create topic %q: %w", topic, err)
	}
	// The brokers learn of a topic a moment after the controller has made it.
	for {
		if id, err = findTopic(ctx, client, topic); !kerr.IsRetriable(err) {
			return id, err
		}
		select {
		case <-ctx.Done():
			return id, fmt.Errorf("kafka: wait for the new topic %q: %w", topic, ctx.Err())
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func findTopic(ctx context.Context, client *kgo.Client, topic string) (id [16]byte, err error) {
	wanted := kmsg.NewMetadataRequestTopic()
	wanted.Topic = &topic
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = append(request.Topics, wanted)
	response, err := request.RequestWith(ctx, client)
	if err == nil && len(response.Topics) > 0 {
		id, err = response.Topics[0].TopicID, kerr.ErrorForCode(response.Topics[0].ErrorCode)
	}
	if err != nil {
		return id, fmt.Errorf("kafka: look up topic %q: %w", topic, err)
	}
	return id, nil
}

func createTopic(ctx context.Context, client *kgo.Client, topic string, partitions int32) error {
	wanted := kmsg.NewCreateTopicsRequestTopic()
	wanted.Topic = topic
	wanted.NumPartitions = partitions
	wanted.ReplicationFactor = -1 // the broker's default
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, wanted)
	response, err := request.RequestWith(ctx, client)
	if err == nil && len(response.Topics) > 0 {
		err = kerr.ErrorForCode(response.Topics[0].ErrorCode)
	}
	if errors.Is(err, kerr.TopicAlreadyExists) {
		return nil
	}
	return err
}
